"""Rules on several nodes or containers as one job. `envcheck.across` runs what they judge, and calls them."""

from envcheck.rules.job import allreduce, builds, gpus, logins  # noqa: F401 (each registers its rules)
