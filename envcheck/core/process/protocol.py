"""The parent's side of a probe: its script, the lines that it answers in, and the words for how it ended."""

from __future__ import annotations

import contextlib
import importlib.util
import json
import signal
from typing import Any

from envcheck.core.kinds import ProcessEnd


def source(module: str) -> str:
    """The text of a module, whether it is in a file, a bundle or memory. Raises ImportError."""
    spec: Any = importlib.util.find_spec(module)
    if spec is None:
        raise ImportError(f"{module} is not installed")
    if not hasattr(
        spec.loader, "get_source"
    ):  # pytest's, which takes over the modules of its plugins
        return str(spec.loader.get_data(spec.origin).decode())
    return str(spec.loader.get_source(module))


def script(probe: str) -> str:
    """Return the text of a probe, given the name of its module below `envcheck.core`."""
    return source(f"envcheck.core.{probe}")


def answers(text: str) -> list[dict[str, Any]]:
    """The lines that are JSON objects. A crash may cut the last one short, and faulthandler writes there too."""
    found = []
    for line in text.splitlines():
        if line.startswith("{"):
            with contextlib.suppress(ValueError):
                found.append(json.loads(line))
    return found


def ending(status: int | None, timeout: float) -> tuple[ProcessEnd, str]:
    """hang, crash or exit, and the detail. The status is None if it ran out of time."""
    if status is None:
        return "hang", f"no answer in {timeout:g} s"
    if status < 0:
        return "crash", signal_name(-status)
    return "exit", f"exit status {status}"


def killed_by(status: int | None) -> int | None:
    """Return the signal that ended a process. Shells, engines and bubblewrap report it as 128 plus its number."""
    if status is None:
        return None
    if status < 0:
        return -status
    if 128 < status <= 128 + signal.SIGSYS:
        return status - 128
    return None


def signal_name(number: int) -> str:
    return {member.value: member.name for member in signal.Signals}.get(number, f"signal {number}")
