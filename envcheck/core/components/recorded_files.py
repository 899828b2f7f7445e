"""Tells whether a file is still the one that a Python distribution installed."""

from __future__ import annotations

import base64
import hashlib

from envcheck.core.filesystem import FileSystem
from envcheck.core.formats.metadata import RecordEntry

_CHUNK_SIZE = 4 << 20
_ALGORITHMS = ("sha256", "sha384", "sha512", "sha1", "md5")


def has_recorded_hash(tree: FileSystem, path: str, recorded: RecordEntry) -> bool:
    """Return whether a file has the hash that a RECORD gives, in base64 or in hexadecimal."""
    algorithm, _, expected = recorded.digest.partition("=")
    if algorithm not in _ALGORITHMS or not tree.is_file(path):
        return False

    file_hash = hashlib.new(algorithm)
    with tree.open(path) as blob:
        for offset in range(0, blob.size, _CHUNK_SIZE):
            file_hash.update(blob.read(offset, _CHUNK_SIZE))

    in_base64 = base64.urlsafe_b64encode(file_hash.digest()).decode().rstrip("=")
    return expected.rstrip("=") in (in_base64, file_hash.hexdigest())
