"""AMD GPUs: code for each host's gfx target, the driver, and the amdsmi binding."""

from envcheck.rules.rocm import driver, gfx  # noqa: F401 (each registers its rule)
from envcheck.rules.rocm.amdsmi import explains
from envcheck.rules.rocm.kernels import needs

__all__ = ["explains", "needs"]
