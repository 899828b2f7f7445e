"""vLLM.

Source: the wheel of vLLM 0.11. Read on 2026-12-25.
"""

from __future__ import annotations

from envcheck.core.frameworks.base import Framework


class Vllm(Framework):
    module = "vllm"
    title = "vLLM"
    distributions = ("vllm",)
    programs = ("vllm",)

    imports_first = ("torch",)
    first_use_files = ("_C.*so",)
