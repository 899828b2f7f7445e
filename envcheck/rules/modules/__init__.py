"""Environment modules and the Cray PE."""

from envcheck.rules.modules import available, cray, loaded  # noqa: F401 (each registers its rules)
