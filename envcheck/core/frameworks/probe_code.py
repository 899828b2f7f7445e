"""Gets a framework's part of a smoke test into the job's Python.

That Python has no envcheck, and may be 3.6. A framework's module holds that part as one top-level
definition, whose text is sent along with the probe:

- The class `Compute` is for subjects/kernels/framework_probe.py, which describes it.
- The function `run_rank(rank: Rank)` is for subjects/collectives/allreduce_probe.py.

Such a definition can use nothing else of its module. It can use `Any`, `importlib` and `time`,
which both probes have.
"""

from __future__ import annotations

import inspect
import re
from typing import Any, Mapping

from envcheck.core.frameworks.base import Framework
from envcheck.core.frameworks.registry import BY_PACKAGE
from envcheck.core.process.protocol import read_module_source


def probe_code(framework: Framework, name: str) -> str:
    """Return the text of the class or function of this name in a framework's module."""
    lines = read_module_source(type(framework).__module__).splitlines(keepends=True)
    start = next(
        index for index, line in enumerate(lines) if re.match(rf"(class|def) {name}\b", line)
    )

    return "".join(inspect.getblock(lines[start:]))


def with_rank_code(task: Mapping[str, Any]) -> dict[str, Any]:
    """Return the request of an all-reduce, with the code of a rank if it is a framework's."""
    framework = BY_PACKAGE.get(task["kind"])
    if framework is None:
        return dict(task)
    return {**task, "code": probe_code(framework, "run_rank")}
