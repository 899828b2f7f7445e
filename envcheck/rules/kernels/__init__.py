"""What happened when the GPUs were really used."""

from envcheck.rules.kernels import frameworks, gpus  # noqa: F401 (each registers its rules)
