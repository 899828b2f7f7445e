"""The JSON files of an image, as records whose fields are spelt as the formats spell them."""

from __future__ import annotations

import hashlib
import json
import re
from dataclasses import dataclass
from typing import Any, TypeVar

from envcheck.core.records import decode
from envcheck.errors import TargetError
from envcheck.targets.archive.layers import check_size
from envcheck.targets.archive.store import Store
from envcheck.targets.archive.streams import Digests, naming

T = TypeVar("T")
MAX_DOCUMENT = 4 << 20  # what registries allow a manifest
_DIGEST = re.compile(r"sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128}")


@dataclass(frozen=True)
class Platform:
    architecture: str = ""
    os: str = "linux"
    variant: str | None = None

    def __str__(self) -> str:
        return "/".join(filter(None, (self.os, self.architecture, self.variant)))


@dataclass(frozen=True)
class Descriptor:
    digest: str
    size: int | None = None
    mediaType: str = ""
    annotations: dict[str, str] | None = None
    platform: Platform | None = None

    @property
    def is_attestation(self) -> bool:
        """Whether it stands for a statement about an image, which BuildKit lists as if it were a platform."""
        reference_type = (self.annotations or {}).get("vnd.docker.reference.type")
        return reference_type == "attestation-manifest" or bool(
            self.platform and self.platform.os == "unknown"
        )


@dataclass(frozen=True)
class Manifest:
    """Or an index, which has `manifests`."""

    manifests: tuple[Descriptor, ...] | None = None
    config: Descriptor | None = None
    layers: tuple[Descriptor, ...] | None = None


@dataclass(frozen=True)
class Saved:
    """An image in the manifest.json of `docker save`."""

    Config: str
    Layers: tuple[str, ...] | None = None
    RepoTags: tuple[str, ...] | None = None


@dataclass(frozen=True)
class SavedImages:
    items: tuple[Saved, ...] | None


@dataclass(frozen=True)
class Settings:
    Env: tuple[str, ...] | None = None
    Entrypoint: tuple[str, ...] | None = None
    Cmd: tuple[str, ...] | None = None
    User: str | None = None
    WorkingDir: str | None = None


@dataclass(frozen=True)
class RootFs:
    diff_ids: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Made:
    created_by: str | None = None
    empty_layer: bool | None = None


@dataclass(frozen=True)
class Config(Platform):
    rootfs: RootFs = RootFs()
    config: Settings | None = None
    history: tuple[Made, ...] | None = None


def checked(digest: str) -> str:
    """It becomes a path, and the name of an algorithm."""
    if not _DIGEST.fullmatch(digest):
        raise TargetError(f"{digest[:150]!r} is no SHA-256 or SHA-512 digest")
    return digest


def sha256_of(document: bytes) -> str:
    return f"sha256:{hashlib.sha256(document).hexdigest()}"


def read_bytes(
    store: Store, path: str, digest: str | None = None, size: int | None = None
) -> bytes:
    with naming(path):
        check_size(store.size(path), size)
        data = store.tree.read(path, MAX_DOCUMENT) or b""
        if digest:
            digests = Digests([digest.partition(":")[0]])
            list(digests.passing([data]))
            digests.check(digest)
        return data


def parse(record: type[T], path: str, data: bytes) -> T:
    try:
        value: Any = json.loads(data)
        return decode(record, {"items": value} if record is SavedImages else value)
    except (ValueError, RecursionError) as error:
        raise TargetError(f"{path}: it is damaged: {error}") from None
