"""Looks through the options that a user gave for a container engine or for Slurm."""

from collections.abc import Sequence


def has_option(options: Sequence[str], *prefixes: str) -> bool:
    """Return whether any of the options starts with one of these prefixes."""
    return any(option.startswith(prefixes) for option in options)
