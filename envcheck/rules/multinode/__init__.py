"""Rules on several nodes or containers as one job. `envcheck.multinode.judge` runs what they judge, and calls them."""

from envcheck.rules.multinode import (
    allreduce,  # noqa: F401 (each registers its rules)
    builds,  # noqa: F401 (each registers its rules)
    gpus,  # noqa: F401 (each registers its rules)
    logins,  # noqa: F401 (each registers its rules)
)
