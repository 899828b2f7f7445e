"""The figures that envcheck measures by itself, and the tier that each needs."""

from __future__ import annotations

from envcheck.core.kinds import Tier

FIGURES: dict[str, Tier] = {
    "copy-to-device": "gpu",
    "copy-to-host": "gpu",
    "nccl-bus-bandwidth": "gpu",
    "rccl-bus-bandwidth": "gpu",
    "gpu-memory": "gpu",
    "nvlinks": "gpu",
    "port-rate": "static",
}
