"""An image's layers as one tree, with their digests checked while the tree is in use."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from typing import Any, TypeVar

from envcheck.model.progress import Progress
from envcheck.targets.archive.layers import Layer, Wanted
from envcheck.targets.archive.store import Store
from envcheck.targets.archive.streams import naming
from envcheck.targets.archive.tar import TarFileSystem
from envcheck.targets.archive.tar_index import MAX_ENTRIES, Index, TooLarge, too_many_files

T = TypeVar("T")
MAX_THREADS = 3  # each may hold a zstd window of 128 MiB


@contextlib.contextmanager
def stacked(store: Store, wanted: Sequence[Wanted], progress: Progress) -> Iterator[TarFileSystem]:
    """Leaving it waits for the digests, so nothing that was read from a wrong layer gets out."""
    titles = {
        each: f"layer {wanted.index(each) + 1} of {len(wanted)} ({each.path})" for each in wanted
    }
    sizes = {each: _as(title, store.size, each.path) for each, title in titles.items()}
    limits = store.limits(wanted)
    largest_first = sorted(sizes, key=sizes.__getitem__, reverse=True)
    pool = ThreadPoolExecutor(min(MAX_THREADS, os.cpu_count() or 1))
    try:
        progress("reading layers")
        opening = {
            each: pool.submit(_as, titles[each], store.layer, each, limits)
            for each in largest_first
        }
        _finish(list(opening.values()))
        layers: dict[Wanted, Layer] = {each: future.result() for each, future in opening.items()}
        if (
            sum(layers[each].known_entries for each in wanted) > MAX_ENTRIES
        ):  # a layer may come many times
            raise too_many_files()

        checks = [
            pool.submit(_as, titles[each], layer.check, each) for each, layer in layers.items()
        ]
        try:
            index = Index()
            for each in wanted:
                _as(titles[each], index.add_layer, layers[each].entries())
            yield TarFileSystem(index, [layers[each].contents for each in wanted])
        except Exception as error:
            if not isinstance(error, TooLarge):
                _finish(checks)  # a wrong digest is the cause of whatever else went wrong
            raise
        progress("checking digests")
        _finish(checks)
    finally:
        limits.stop.set()
        pool.shutdown(cancel_futures=True)


def _as(title: str, work: Callable[..., T], *arguments: object) -> T:
    with naming(title):
        return work(*arguments)


def _finish(futures: list[Future[Any]]) -> None:
    """Waits for all, or for the first that fails."""
    done = wait(futures, return_when=FIRST_EXCEPTION).done
    for future in futures:
        if future in done:
            future.result()
