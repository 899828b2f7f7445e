"""Images that are read with no engine: `docker save` archives, OCI tars and layouts, and tars of a root.

    store (the archive's own files) -> manifests (which image) -> layers -> stacking (one tree) -> the collector

A plain layer is read where it lies. A compressed one passes once, and `needed` says what the `spool` keeps of it.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from typing import NoReturn

from envcheck.core.collect import collect
from envcheck.core.facts.target import Facts
from envcheck.core.filesystem import DirectoryFileSystem, FileSystem, Unreadable
from envcheck.core.plan import DOCKER_PATH, Launch, Plan
from envcheck.errors import TargetError
from envcheck.model.progress import Progress
from envcheck.targets.archive.documents import Config
from envcheck.targets.archive.layers import Wanted
from envcheck.targets.archive.manifests import INDEX, SAVED, find_image
from envcheck.targets.archive.stacking import stacked
from envcheck.targets.archive.store import NO_IMAGE, Store, check_start
from envcheck.targets.base import BaseTarget
from envcheck.targets.container.history import Recipe, trace
from envcheck.targets.container.target import launch_of
from envcheck.targets.folder.target import is_root
from envcheck.targets.platforms import explain_other_platform

__all__ = ["Archive", "is_layout"]


class Archive(BaseTarget):
    chooses_platform = True
    # As for an image with no Python: the tier is static, and the report says why.
    default_tier = "exec"
    _limit = "an archive is only read; load it into Docker or Podman for more"

    def __init__(
        self, name: str, path: str, image: str | None = None, platform: str | None = None
    ) -> None:
        """`image` chooses among several. The work is left to `gather`, which targets do side by side."""
        self.name = name
        self._path, self._image, self._platform = path, image, platform
        if not os.path.isdir(path):
            with self._failures(), _reading():
                check_start(path)

    def _gather(self, plan: Plan, progress: Progress) -> Facts:
        return self._read(self._path, self._platform, plan, progress)

    def _run(self, argv: list[str], plan: Plan, input: str) -> NoReturn:
        raise TargetError(f"nothing can be run there: {self._limit}")

    def _read(self, path: str, platform: str | None, plan: Plan, progress: Progress) -> Facts:
        static = replace(plan, tier="static")
        with contextlib.ExitStack() as stack, _reading():
            progress(f"reading {self.name}")
            store = Store(path, stack)
            if _holds_images(store.tree):
                facts = self._of_image(store, platform, static, progress)
            elif not is_root(store.tree):
                raise TargetError(f"it has no {INDEX}, {SAVED} or /usr/bin, so {NO_IMAGE}")
            elif self._image:
                raise TargetError(
                    f"it is a root file system, and holds no image named {self._image}"
                )
            else:
                facts = collect(
                    store.tree,
                    Launch("folder", {"PATH": DOCKER_PATH}, as_job_user=False),
                    static,
                    progress,
                )
                if cause := explain_other_platform(facts, platform):
                    raise TargetError(cause)
        return replace(facts, tier_limit=self._limit if plan.executes else "")

    def _of_image(
        self, store: Store, platform: str | None, plan: Plan, progress: Progress
    ) -> Facts:
        image, config, layers = find_image(store, self._image, platform)
        self.id, self.digest = image.id, image.digest
        with stacked(store, layers, progress) as files:
            tree, launch = files.for_job(
                launch_of("image", asdict(config.config) if config.config else {})
            )
            facts = collect(tree, launch, plan, progress)
            history = trace(facts, plan, _recipe(config, layers, launch.env), files)
            return replace(facts, history=history, other_platforms=image.other_platforms)


def is_layout(path: str) -> bool:
    """Whether a folder is an OCI layout, skopeo's dir: layout or an unpacked `docker save`."""
    try:
        return _holds_images(DirectoryFileSystem(path))
    except Unreadable:
        return False


def _holds_images(tree: FileSystem) -> bool:
    """A root may have a manifest.json of its own."""
    return any(map(tree.is_file, ("oci-layout", INDEX, SAVED))) and not is_root(tree)


def _recipe(config: Config, layers: Sequence[Wanted], env: Mapping[str, str]) -> Recipe:
    history = config.history or ()
    making = [number for number, step in enumerate(history) if not step.empty_layer]
    return Recipe(
        [step.created_by or "" for step in history],
        env,
        [layer.diff_id for layer in layers],
        making,
    )


@contextlib.contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except Unreadable as error:
        raise TargetError(str(error)) from None
    except OSError as error:
        raise TargetError(f"it cannot be read: {error.strerror}") from None
