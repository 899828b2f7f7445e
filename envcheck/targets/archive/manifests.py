"""Finds the images in an archive, and chooses one."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from envcheck.errors import TargetError
from envcheck.model.wording import listed
from envcheck.targets.archive.documents import (
    Config,
    Descriptor,
    Manifest,
    SavedImages,
    checked,
    parse,
    read_bytes,
    sha256_of,
)
from envcheck.targets.archive.layers import Wanted
from envcheck.targets.archive.store import MAX_LAYERS, Store
from envcheck.targets.archive.streams import naming
from envcheck.targets.container.target import familiar
from envcheck.targets.platforms import distance, is_platform

INDEX, SAVED = "index.json", "manifest.json"
MAX_MANIFESTS, MAX_DEPTH = 1000, 8
_NAMES = ("io.containerd.image.name", "org.opencontainers.image.ref.name")
_CONFIGS = (
    "",
    "application/vnd.oci.image.config.v1+json",
    "application/vnd.docker.container.image.v1+json",
)

_Stored = tuple[str, str | None, int | None]  # a layer's path, digest and size


@dataclass(frozen=True)
class Found:
    """An image for one platform."""

    id: str  # the digest of its configuration
    config_path: str
    platform: str
    stored: tuple[_Stored, ...]
    diff_ids: int  # how many layers its configuration has
    names: tuple[str, ...] = ()
    digest: str | None = None  # of the index or manifest that its name stands for
    other_platforms: tuple[str, ...] = ()  # that the same name has

    @property
    def label(self) -> str:
        return self.names[0] if self.names else self.id[:19]


class _Absent(NamedTuple):
    """A manifest that an index lists and the archive lacks. `docker save` holds only those that were pulled."""

    path: str
    platform: str  # empty if the index states none
    names: tuple[str, ...]


def find_image(
    store: Store, name: str | None, platform: str | None
) -> tuple[Found, Config, list[Wanted]]:
    walk = _Walk(store)
    images = list(walk.indexed()) if store.tree.is_file(INDEX) else []
    # Docker 25.0.0 wrote OCI manifests with no layers, beside a sound manifest.json.
    if store.tree.is_file(SAVED) and (
        not images or any(len(each.stored) != each.diff_ids for each in images)
    ):
        images = list(walk.saved())
    if not images and walk.absent:
        raise TargetError(f"{walk.absent[0].path}: this manifest is missing from the archive")
    if not images:
        raise TargetError("it holds no image, only an empty index or other artefacts")

    image = _choose(_named(images, name), platform, walk.absent)
    image = replace(image, other_platforms=_other_platforms(image, [*images, *walk.absent]))
    config = parse(Config, image.config_path, read_bytes(store, image.config_path, image.id))
    with naming(image.config_path):
        return image, config, _layers(image, config)


class _Walk:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._count = 0
        self._is_flat = False  # as skopeo's dir: layout, which has no directory for blobs
        self.absent: list[_Absent] = []

    def indexed(self) -> Iterator[Found]:
        for top in parse(Manifest, INDEX, read_bytes(self._store, INDEX)).manifests or ():
            names = tuple(filter(None, map((top.annotations or {}).get, _NAMES)))
            for image in self._below(top, names, depth=1):
                yield replace(image, names=names, digest=top.digest)

    def saved(self) -> Iterator[Found]:
        """Yield the images of manifest.json. `docker save` writes a list there, and skopeo's dir: one manifest."""
        data = read_bytes(self._store, SAVED)
        if data.lstrip().startswith(b"{"):
            self._is_flat = True
            for image in self._in_manifest(SAVED, parse(Manifest, SAVED, data), names=(), depth=1):
                yield replace(image, digest=sha256_of(data))
            return

        # Here a file's name is no digest, whatever it looks like: `docker load` goes by the contents.
        for item in parse(SavedImages, SAVED, data).items or ():
            self._counted(0)
            stored = tuple((path, None, None) for path in item.Layers or ())
            image = self._image(item.Config, None, None, stored)
            yield replace(image, names=item.RepoTags or ())

    def _below(self, descriptor: Descriptor, names: tuple[str, ...], depth: int) -> Iterator[Found]:
        self._counted(depth)
        if descriptor.is_attestation:
            return

        path = self._path_of(descriptor) + (".manifest.json" if self._is_flat else "")
        platform = str(descriptor.platform or "")
        if not self._store.tree.is_file(path):
            self.absent.append(_Absent(path, platform, names))
            return

        data = read_bytes(self._store, path, descriptor.digest, descriptor.size)
        manifest = parse(Manifest, path, data)
        for image in self._in_manifest(path, manifest, names, depth):
            yield (
                replace(image, platform=platform) if platform and not manifest.manifests else image
            )

    def _in_manifest(
        self, path: str, manifest: Manifest, names: tuple[str, ...], depth: int
    ) -> Iterator[Found]:
        for descriptor in manifest.manifests or ():
            yield from self._below(descriptor, names, depth + 1)

        config, layers = manifest.config, manifest.layers or ()
        if any(layer.mediaType.endswith("+encrypted") for layer in layers):
            raise TargetError(f"{path}: its layers are encrypted. Decrypt them with `skopeo copy`.")
        if (
            config
            and config.mediaType in _CONFIGS
            and all(".tar" in (each.mediaType or ".tar") for each in layers)
        ):
            stored = tuple(
                (self._path_of(layer), layer.digest, layer.size)
                for layer in layers[: MAX_LAYERS + 1]
            )
            yield self._image(self._path_of(config), config.digest, config.size, stored)

    def _path_of(self, descriptor: Descriptor) -> str:
        algorithm, _, digits = checked(descriptor.digest).partition(":")
        return digits if self._is_flat else f"blobs/{algorithm}/{digits}"

    def _image(
        self, path: str, digest: str | None, size: int | None, stored: tuple[_Stored, ...]
    ) -> Found:
        data = read_bytes(self._store, path, digest, size)
        config = parse(Config, path, data)
        return Found(sha256_of(data), path, str(config), stored, len(config.rootfs.diff_ids or ()))

    def _counted(self, depth: int) -> None:
        self._count += 1
        if self._count > MAX_MANIFESTS or depth > MAX_DEPTH:
            raise TargetError(
                f"it goes past the limit of {MAX_MANIFESTS} manifests, nested {MAX_DEPTH} deep"
            )


def _named(images: list[Found], name: str | None) -> list[Found]:
    if name is None:
        return images
    chosen = [image for image in images if _answers_to(image, name)]
    if not chosen:
        raise TargetError(f"it holds no image named {name}, only {_labels(images)}")
    return chosen


def _answers_to(image: Found, name: str) -> bool:
    spellings = {familiar(name), familiar(name) + ":latest"}
    if any(spellings & {familiar(own), own.removeprefix("localhost/")} for own in image.names):
        return True
    start = name.removeprefix("sha256:")
    digests = (digest.removeprefix("sha256:") for digest in (image.id, image.digest) if digest)
    return len(start) >= 12 and any(digest.startswith(start) for digest in digests)


def _choose(images: list[Found], platform: str | None, absent: list[_Absent]) -> Found:
    """Without --platform: the only one, or else this machine's, as an engine would choose."""
    platforms = list(dict.fromkeys(image.platform for image in images))
    if (
        platform is None
        and len({frozenset(i.id for i in images if i.names == each.names) for each in images}) > 1
    ):
        raise _several(images)
    wanted = platform or (os.uname().machine if len(platforms) > 1 else None)
    fitting = [image for image in images if wanted is None or is_platform(image.platform, wanted)]
    if not fitting:
        lost = next((each for each in absent if is_platform(each.platform, wanted or "")), None)
        why = f" (its manifest {lost.path} is missing)" if lost else ""
        raise TargetError(
            f"it holds no image for {wanted}{why}, only for {listed(platforms, 10)}. Choose one with --platform."
        )
    best = min(fitting, key=lambda image: distance(image.platform, wanted or ""))
    rivals = [image for image in fitting if image.platform == best.platform and image.id != best.id]
    if any(
        image.digest is None or image.digest != best.digest for image in rivals
    ):  # in one index, the first wins
        raise _several([best, *rivals])
    return best


def _other_platforms(image: Found, listed_images: Sequence[Found | _Absent]) -> tuple[str, ...]:
    platforms = {other.platform for other in listed_images if other.names == image.names}
    return tuple(sorted(platforms - {image.platform, "", "unknown/unknown"}))


def _several(images: list[Found]) -> TargetError:
    return TargetError(
        f"it holds several images: {_labels(images)}. Name one as PATH:{images[0].label}."
    )


def _labels(images: list[Found]) -> str:
    shared = len({image.label for image in images}) == 1 and len({image.id for image in images}) > 1
    return listed(
        list(dict.fromkeys(f"{i.label} ({i.id[:19]})" if shared else i.label for i in images)), 10
    )


def _layers(image: Found, config: Config) -> list[Wanted]:
    diff_ids = config.rootfs.diff_ids or ()
    if config.os not in ("linux", ""):
        raise TargetError(f"it is an image for {config.os}, and envcheck checks Linux.")
    if len(image.stored) > MAX_LAYERS:
        raise TargetError(f"the image has more than the limit of {MAX_LAYERS} layers")
    if len(diff_ids) != len(image.stored):
        raise TargetError(
            f"it is damaged: it lists {len(diff_ids)} layers, and its manifest {len(image.stored)}"
        )
    pairs = zip(image.stored, diff_ids, strict=True)
    return [Wanted(path, checked(diff_id), digest, size) for (path, digest, size), diff_id in pairs]
