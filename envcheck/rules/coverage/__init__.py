"""What was not looked at. None of it is ever a pass."""

from envcheck.rules.coverage import platforms, tier, unchecked, unread  # noqa: F401 (each registers its rules)
