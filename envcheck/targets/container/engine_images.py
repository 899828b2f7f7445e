"""Which image, and which of its platforms, a name stands for in an engine.

In Docker's containerd store one id may stand for an index of several platforms. In its classic store and in
Podman, an id is one image.
"""

from __future__ import annotations

import contextlib
import json
import re
import tarfile
from collections.abc import Mapping
from typing import IO, Any, NamedTuple, cast

from envcheck.errors import TargetError, UsageError
from envcheck.targets.container.engine import Engine
from envcheck.targets.transport.collector import Command, running

Record = Mapping[str, Any]  # what `image inspect` prints

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
_DEFAULT_VARIANTS = {"amd64": "v1", "arm64": "v8", "arm": "v7"}
_MAX_INDEX_SIZE = 1 << 20


class Manifest(NamedTuple):
    """One platform's image in an index."""

    platform: str  # such as linux/arm64
    digest: str


def architecture_of(platform: str) -> str:
    match = re.fullmatch(r"(?:linux/)?(\w+)(?:/v\w+)?", platform)
    if match is None:
        raise UsageError(f"a platform is written as linux/amd64 or linux/arm64, not {platform!r}")
    return _ARCHITECTURES.get(match[1], match[1])


def platform_of(record: Record) -> str:
    """Return the platform of an engine's record, or of an entry in an index."""
    fields = {key.lower(): value for key, value in record.items()}
    parts = [fields.get("os") or "linux", fields.get("architecture"), fields.get("variant")]
    return "/".join(part for part in parts if part)


def is_for_platform(record: Record, platform: str) -> bool:
    architecture = architecture_of(platform)
    if record.get("Architecture") != architecture:
        return False

    wanted_variant = re.search(r"/(v\w+)$", platform)
    variant = record.get("Variant") or _DEFAULT_VARIANTS.get(architecture)
    return wanted_variant is None or wanted_variant[1] == variant


def select_platform(engine: Engine, record: Record, platform: str | None) -> Record | None:
    """Return the record of this platform of an image, under the image's id. Return None if the engine lacks it."""
    if platform is None or is_for_platform(record, platform):
        return record

    selected = inspect_platform(engine, record["Id"], platform)
    if selected is None or not is_for_platform(selected, platform):
        return None
    return {**selected, "Id": record["Id"], "Descriptor": record.get("Descriptor")}


def inspect_platform(engine: Engine, image: str, platform: str) -> Record | None:
    """Return the record whose id is the digest of this platform's manifest. Engines before Docker 28.1 have none."""
    with contextlib.suppress(TargetError):
        return engine.inspect("image", image, f"--platform={platform}")
    return None


def is_index(record: Record) -> bool:
    """Docker says so from release 28 on."""
    media_type = (record.get("Descriptor") or {}).get("mediaType", "")
    return "index" in media_type or "manifest.list" in media_type


def list_manifests(engine: Engine, record: Record) -> list[Manifest] | None:
    """Return the platforms that an image's index names, pulled or not. Return None if the engine does not tell."""
    if not is_index(record):
        return None

    # The client shows these only in a tree for people to read.
    answer = engine.get(f"/images/{record['Id']}/json?manifests=1") or {}
    images = [entry for entry in answer.get("Manifests") or () if entry.get("Kind") == "image"]
    return [
        Manifest(platform_of(entry["ImageData"]["Platform"]), entry["ID"]) for entry in images
    ] or None


def read_saved_manifests(engine: Engine, image: str) -> list[Manifest]:
    """Return the same from `docker save`, for a containerd store before Docker 28. It reads the whole image."""
    name = "blobs/" + image.replace(":", "/")
    with running(Command([engine.program, "save", "--", image])) as process:
        try:
            with tarfile.open(fileobj=cast(IO[bytes], process.stdout), mode="r|") as archive:
                member = next((member for member in archive if member.name == name), None)
                document = member and archive.extractfile(member)
                index = json.loads(document.read(_MAX_INDEX_SIZE)) if document else {}
        except (tarfile.TarError, ValueError) as error:
            raise TargetError(
                f"`{engine.name} save` does not show which platforms {image} has: {error}"
            ) from None
        finally:
            process.kill()

    entries = index.get("manifests", ())
    manifests = [
        Manifest(platform_of(entry.get("platform", {})), entry["digest"]) for entry in entries
    ]
    return [
        manifest for manifest in manifests if manifest.platform != "unknown/unknown"
    ]  # an attestation


def other_platforms(manifests: list[Manifest], own: str) -> tuple[str, ...]:
    others = (
        manifest.platform for manifest in manifests if not is_same_platform(manifest.platform, own)
    )
    return tuple(dict.fromkeys(others))


def is_same_platform(first: str, second: str) -> bool:
    return _without_default_variant(first) == _without_default_variant(second)


def _without_default_variant(platform: str) -> str:
    for architecture, variant in _DEFAULT_VARIANTS.items():
        if platform.endswith(f"/{architecture}/{variant}"):
            return platform.removesuffix(f"/{variant}")
    return platform
