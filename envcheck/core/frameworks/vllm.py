"""vLLM.

Source: the wheel of vLLM 0.11. Read on 2026-12-25.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from envcheck.core.frameworks.base import Framework

if TYPE_CHECKING:
    pass


class Vllm(Framework):
    module = "vllm"
    title = "vLLM"
    programs = ("vllm",)

    after = ("torch",)
    needs = ("_C.*so",)
