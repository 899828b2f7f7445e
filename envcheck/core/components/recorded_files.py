"""Whether a file is still the one that a distribution installed."""

from __future__ import annotations

import base64
import hashlib

from envcheck.core.filesystem import FileSystem
from envcheck.core.formats.metadata import Recorded

_CHUNK = 4 << 20


def matches(tree: FileSystem, path: str, recorded: Recorded) -> bool:
    """Whether a file has the hash that a RECORD gives."""
    algorithm, _, expected = recorded.digest.partition("=")
    if algorithm not in ("sha256", "sha384", "sha512", "sha1", "md5") or not tree.is_file(path):
        return False
    digest = hashlib.new(algorithm)
    with tree.open(path) as blob:
        for offset in range(0, blob.size, _CHUNK):
            digest.update(blob.read(offset, _CHUNK))
    return expected.rstrip("=") in (
        base64.urlsafe_b64encode(digest.digest()).decode().rstrip("="),
        digest.hexdigest(),
    )
