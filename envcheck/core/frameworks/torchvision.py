"""torchvision.

Sources: the wheels of torchvision 0.19 and 0.29. Read on 2026-12-25.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from envcheck.core.frameworks.base import Framework

if TYPE_CHECKING:
    pass


class TorchVision(Framework):
    module = "torchvision"
    title = "torchvision"
    distributions = ("torchvision",)

    after = ("torch",)
    loads = ("_C*.so",)
