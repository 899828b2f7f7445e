"""The parent's side of a probe: its script, its answer, and the words for how it ended."""

from __future__ import annotations

import contextlib
import importlib.util
import json
import signal
from typing import Any, Sequence

from envcheck.core.kinds import ProcessEnd


def read_module_source(module: str) -> str:
    """Return the text of a module, whether it is in a file, a bundle or memory.

    Raise ImportError if there is no such module.
    """
    spec: Any = importlib.util.find_spec(module)
    if spec is None:
        raise ImportError(f"{module} is not installed")

    if hasattr(spec.loader, "get_source"):
        return str(spec.loader.get_source(module))

    # pytest's loader, which takes over the modules of its plugins, has no get_source.
    return str(spec.loader.get_data(spec.origin).decode())


def read_probe_script(probe: str, helpers: Sequence[str] = ()) -> str:
    """Return the text of a probe, given the name of its module below `envcheck.core`.

    `helpers` are the modules that it imports from there. The job's Python has no envcheck, so the
    text starts by putting them into sys.modules.
    """
    script = ""
    for helper in helpers:
        name = f"envcheck.core.{helper}"
        script += f"import sys; helper = sys.modules[{name!r}] = type(sys)({name!r})\n"
        script += f"exec({read_module_source(name)!r}, vars(helper))\n"

    return script + read_module_source(f"envcheck.core.{probe}")


def parse_answers(text: str) -> list[dict[str, Any]]:
    """Return the lines of a probe's answer that are JSON objects.

    A crash may cut the last one short, and faulthandler writes there too.
    """
    objects = []
    for line in text.splitlines():
        if line.startswith("{"):
            with contextlib.suppress(ValueError):
                objects.append(json.loads(line))
    return objects


def describe_ending(status: int | None, timeout: float) -> tuple[ProcessEnd, str]:
    """Return how a process ended, and the detail. `status` is None if it ran out of time."""
    if status is None:
        return "hang", f"no answer in {timeout:g} s"
    if status < 0:
        return "crash", signal_name(-status)
    return "exit", f"exit status {status}"


def find_fatal_signal(status: int | None) -> int | None:
    """Return the signal that ended a process, if one did."""
    if status is None:
        return None
    if status < 0:
        return -status

    # Shells, container engines and bubblewrap report a signal as 128 plus its number.
    if 128 < status <= 128 + signal.SIGSYS:
        return status - 128
    return None


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
