"""Random records, and the places in their JSON."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any


def places(data: Any) -> Iterator[tuple[Any, Any]]:
    """Every container and key."""
    for key in (
        data if isinstance(data, dict) else range(len(data)) if isinstance(data, list) else ()
    ):
        yield data, key
        yield from places(data[key])
