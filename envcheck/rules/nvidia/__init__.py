"""Whether the target works with the driver and the GPU of each NVIDIA host."""

from envcheck.rules.nvidia import architecture, container, driver_files, driver_version  # noqa: F401 (rules)
