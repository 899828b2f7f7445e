"""torchaudio.

Source: the wheel of torchaudio 2.11. Read on 2026-12-25.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from envcheck.core.frameworks.base import Framework

if TYPE_CHECKING:
    pass


class TorchAudio(Framework):
    module = "torchaudio"
    title = "torchaudio"

    after = ("torch",)
    loads = ("lib/libtorchaudio.*so", "lib/_torchaudio.*so")
