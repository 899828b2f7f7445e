"""torchaudio.

Source: the wheel of torchaudio 2.11. Read on 2026-12-25.
"""

from __future__ import annotations

from envcheck.core.frameworks.base import Framework


class TorchAudio(Framework):
    module = "torchaudio"
    title = "torchaudio"

    imports_first = ("torch",)
    import_files = ("lib/libtorchaudio.*so", "lib/_torchaudio.*so")
