"""A short hash that stands for a setting in saved facts, which may not hold its secrets."""

import hashlib
import json

_LENGTH = 16


def fingerprint_of(value: object) -> str:
    """Return the hash of a value that JSON can hold. It is stored, so it must never change."""
    text = json.dumps(value, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:_LENGTH]
