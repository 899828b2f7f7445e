"""The names by which images are known."""

from __future__ import annotations

import re

_TAG = re.compile(r":[\w.-]*$")


_DOCKER_HUB_PREFIX = re.compile(r"^((index\.)?docker\.io/)?(library/)?")


def parse_repository(reference: str) -> str:
    """Return a reference without its tag and digest."""
    tagged_name = reference.partition("@")[0]
    return _TAG.sub("", tagged_name)


def shorten_reference(reference: str) -> str:
    """Return a reference without the registry and namespace that a short name implies."""
    return _DOCKER_HUB_PREFIX.sub("", reference)
