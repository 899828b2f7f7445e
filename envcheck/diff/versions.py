"""How much a change of version matters. None stands for "not there"."""

from envcheck.core.version import version_numbers


def is_routine_update(before: str | None, after: str | None) -> bool:
    """Return whether this is an addition, or a later patch of the same minor release."""
    if before is None:
        return True

    old = version_numbers(before)
    new = version_numbers(after or "")
    return old[:2] == new[:2] and old < new


def is_downgrade(before: str | None, after: str) -> bool:
    return version_numbers(after) < version_numbers(before or "")
