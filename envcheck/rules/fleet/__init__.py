"""Rules about facts that were saved, and about many nodes at once."""

from envcheck.rules.fleet import saved  # noqa: F401 (it registers its rule)
from envcheck.rules.fleet.differences import DIFFERS, EVERYTHING, compare

__all__ = ["DIFFERS", "EVERYTHING", "compare"]
