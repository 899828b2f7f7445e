"""What a matrix asks for: `[require]`, `[packages]`, `[env]` and `[[allow]]`."""

from envcheck.rules.requirements import components, distributions, rows, variables  # noqa: F401 (each registers a rule)
from envcheck.rules.requirements.answers import every, numbered
from envcheck.rules.requirements.copies import judged, satisfied, state

__all__ = ["every", "judged", "numbered", "satisfied", "state"]
