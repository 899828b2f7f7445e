"""The files that an image is stored as, in a folder, a tar or a compressed tar."""

from __future__ import annotations

import contextlib
import os
import posixpath
import re
from collections.abc import Iterator, Sequence

from envcheck.core.filesystem import FILE, Blob, DirectoryFileSystem, FileSystem
from envcheck.errors import TargetError
from envcheck.targets.archive.layers import (
    Layer,
    PlainLayer,
    SpooledLayer,
    Wanted,
    check_size,
    counted,
)
from envcheck.targets.archive.limits import Limits
from envcheck.targets.archive.needed import HEAD
from envcheck.targets.archive.spool import NoRoom, Spool
from envcheck.targets.archive.streams import (
    Stream,
    chunks,
    compression,
    decompressed,
    is_tar,
    naming,
)
from envcheck.targets.archive.tar import TarFileSystem, open_tar, read_entries
from envcheck.targets.archive.tar_census import Census, Watch
from envcheck.targets.archive.tar_index import Entry, Index, TooLarge

NO_IMAGE = (
    "it is no image. envcheck reads `docker save` archives, OCI tars and layouts, and tars of a root file system, "
    "each plain or compressed with gzip or zstd."
)
MAX_LAYERS = 512  # each has a temporary file. Docker's overlay driver stops at 128
_LAYER_PATH = re.compile(r"/(blobs/)?([^/]+/)?[^/]+")
_ROOT_PATH = re.compile(r"/(usr|etc|bin|lib|opt)(/|$)")


class Store:
    """Open until `stack` is left. Raises TargetError, OSError or Unreadable."""

    def __init__(self, path: str, stack: contextlib.ExitStack) -> None:
        self._stack = stack
        self._passed: dict[
            object, Layer | TargetError
        ] = {}  # the layers of a compressed tar, by identity
        self._limits: Limits | None = None
        self.tree: FileSystem = (
            DirectoryFileSystem(path) if os.path.isdir(path) else self._open_file(path)
        )

    def limits(self, layers: Sequence[Wanted]) -> Limits:
        """Return the limits for reading these layers. A compressed tar has drawn on them already."""
        if self._limits is None:
            paths = {layer.path for layer in layers}
            stored = sum(map(self.size, paths))
            compressed = sum(self.size(path) for path in paths if self._is_compressed(path))
            self._limits = Limits(
                stored, Watch(lambda census: self._count_layers(census, layers, stored), compressed)
            )
        return self._limits

    def size(self, path: str) -> int:
        node = self.tree.stat(path)
        if node is None or node.kind != FILE:
            raise TargetError("it is missing from the archive")
        return node.size

    def layer(self, wanted: Wanted, limits: Limits) -> Layer:
        """May be called from several threads, and decompresses the layer if it has to."""
        check_size(self.size(wanted.path), wanted.size)
        node = self.tree.stat(wanted.path)
        passed = self._passed.get(node and node.identity)
        if isinstance(passed, TargetError):
            raise passed
        if passed:
            return passed
        blob = self._stack.enter_context(self.tree.open(wanted.path))
        method = compression(blob.read(0, HEAD))
        if method is None:
            return PlainLayer(blob, limits)
        return SpooledLayer(
            chunks(blob, 0, blob.size), method, wanted.algorithms, self._spool(limits), limits
        )

    def _is_compressed(self, path: str) -> bool:
        with self.tree.open(path) as blob:
            return compression(blob.read(0, HEAD)) is not None

    def _count_layers(self, census: Census, layers: Sequence[Wanted], stored: int) -> None:
        own_limits = Limits(stored)
        for layer in layers:
            with self.tree.open(layer.path) as blob, _ignoring_damage():
                if method := compression(blob.read(0, HEAD)):
                    census.count(
                        Stream(decompressed(chunks(blob, 0, blob.size), method, own_limits)).read
                    )
                else:
                    census.count(blob.read)

    def _spool(self, limits: Limits) -> Spool:
        return self._stack.enter_context(contextlib.closing(Spool(limits)))

    def _open_file(self, path: str) -> FileSystem:
        file = self._stack.enter_context(open(path, "rb"))  # noqa: SIM115
        whole = Blob(file.fileno(), os.fstat(file.fileno()).st_size)
        method = compression(whole.read(0, HEAD))
        if method is None:
            return open_tar(file)

        watch = Watch(lambda census: _count_compressed_tar(census, whole, method), whole.size)
        limits = self._limits = Limits(whole.size, watch)
        stream = Stream(decompressed(chunks(whole, 0, whole.size), method, limits))
        _expect_tar(stream.read(0, HEAD))
        spool, index = self._spool(limits), Index()
        self._pass_through(stream, spool, limits)
        index.add_layer(spool.entries())
        return TarFileSystem(index, [spool.contents])

    def _pass_through(self, stream: Stream, spool: Spool, limits: Limits) -> None:
        """The manifest comes last, so whatever looks like a layer is taken in as one on the way."""
        is_root = False
        for name, entry in counted(read_entries(stream, watch=limits.watch), limits):
            path = posixpath.normpath("/" + name.lstrip("/"))
            is_root = is_root or bool(_ROOT_PATH.match(path))
            with naming(name):
                may_be = (
                    not is_root
                    and entry.kind == FILE
                    and not entry.sparse
                    and _LAYER_PATH.fullmatch(path)
                )
                head = stream.read(entry.offset, min(HEAD, entry.size)) if may_be else b""
                is_layer = bool(is_tar(head) or compression(head) or (head and not any(head)))
                place = spool.add(name, entry, stream, contents=not is_layer).offset
                if is_layer:
                    self._passed[0, place] = self._take_in(
                        path, entry, stream, compression(head), limits
                    )
        stream.finish()

    def _take_in(
        self, path: str, entry: Entry, outer: Stream, method: str | None, limits: Limits
    ) -> Layer | TargetError:
        """A fault counts only if the image turns out to use this file."""
        if len(self._passed) == MAX_LAYERS:
            raise TooLarge(f"the archive has more than the limit of {MAX_LAYERS} layers")
        limits.expansion.expect(entry.size)
        algorithms = ["sha256", "sha512"] if "/sha512/" in path else ["sha256"]
        stored = chunks(outer, entry.offset, entry.size)
        try:
            return SpooledLayer(stored, method, algorithms, self._spool(limits), limits)
        except TargetError as error:
            if outer.failure or isinstance(error, (TooLarge, NoRoom)):
                raise
            return error


def _count_compressed_tar(census: Census, whole: Blob, method: str) -> None:
    """Count its own entries, and those of whatever `_pass_through` takes for a layer."""
    own_limits = Limits(whole.size)
    outer = Stream(decompressed(chunks(whole, 0, whole.size), method, own_limits))
    is_root = False
    with _ignoring_damage():
        for name, offset, size in census.walk(outer.read):
            path = posixpath.normpath("/" + os.fsdecode(name).lstrip("/"))
            is_root = is_root or bool(_ROOT_PATH.match(path))
            if is_root or not _LAYER_PATH.fullmatch(path):
                continue

            head = outer.read(offset, min(HEAD, size))
            with _ignoring_damage():
                if inner_method := compression(head):
                    census.count(
                        Stream(
                            decompressed(chunks(outer, offset, size), inner_method, own_limits)
                        ).read
                    )
                elif is_tar(head):
                    census.count(Stream(chunks(outer, offset, size)).read)


@contextlib.contextmanager
def _ignoring_damage() -> Iterator[None]:
    """A census leaves it to the full reading, which says where it is."""
    try:
        yield
    except TargetError as error:
        if isinstance(error, TooLarge):
            raise


def check_start(path: str) -> None:
    """Refuses a file that is plainly no archive. Raises TargetError or OSError."""
    if not os.path.isfile(path):
        raise TargetError(
            "it is no regular file, and an archive is read by offset. Save it to a file."
        )
    with open(path, "rb") as file:
        head = file.read(HEAD)
    if not compression(head):
        _expect_tar(head)


def _expect_tar(head: bytes) -> None:
    if not is_tar(head):
        raise TargetError(NO_IMAGE if head else f"it is empty, so {NO_IMAGE}")
