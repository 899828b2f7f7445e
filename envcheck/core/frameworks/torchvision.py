"""torchvision.

Sources: the wheels of torchvision 0.19 and 0.29. Read on 2026-12-25.
"""

from __future__ import annotations

from envcheck.core.frameworks.base import Framework


class TorchVision(Framework):
    module = "torchvision"
    title = "torchvision"
    distributions = ("torchvision",)

    imports_first = ("torch",)
    import_files = ("_C*.so",)
