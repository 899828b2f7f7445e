"""envcheck, env-doctor, testinfra and syft on the same broken roots.

None has a network, or is told the fault.
"""

import ast
import re
import shutil
import statistics
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from benchmarks.speed import inputs, testinfra_checks
from benchmarks.speed.faults import FAULTS, HEALTHY, Fault
from benchmarks.speed.rows import DRIVER, PASSES
from benchmarks.speed.table import Result, Verdict, markdown
from benchmarks.speed.timing import Command, Done, envcheck, once, sandbox
from tests.support.doubles import management
from tests.support.images import run

# env-doctor wants bytes from pynvml. With a later one it falls back on nvidia-smi, of which there
# is no double.
ENV_DOCTOR = ("env-doctor==0.3.5", "nvidia-ml-py==11.495.46")
TESTINFRA = ("pytest-testinfra==10.2.2",)
FOUND, VAGUE, MISSED = "found", "symptom only", "no"
_CHANGES_ANYWAY = re.compile(
    r'"(timestamp|machine_id|hostname|reported_at)".*| in [\d.]+s\b.*|/\S*bench-[\w/-]+|\s'
)


class Tool(NamedTuple):
    name: str
    argv: Callable[
        [Fault, Path], list[str | Path]
    ]  # the path is a folder with the driver and the configuration
    healthy: str  # a pattern for its output on the healthy root
    lines: int = 0  # of configuration


def tools() -> Result:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        _prepare(folder)
        runs = {tool.name: _runs(tool, folder) for tool in _tools()}
    marks = {
        name: [_mark(fault, done, control) for fault, done in zip(FAULTS, broken, strict=True)]
        for name, (control, *broken) in runs.items()
    }
    rows = [(fault.title, *cells) for fault, *cells in zip(FAULTS, *marks.values(), strict=True)]
    rows += [
        (
            "**Faults found**",
            *(f"{cells.count(FOUND)} of {len(FAULTS)}" for cells in marks.values()),
        ),
        ("**Lines of configuration**", *(str(tool.lines) for tool in _tools())),
        ("**Time, healthy root**", *(f"{each[0].cost.wall:.1f} s" for each in runs.values())),
        (
            "**Time, median of all**",
            *(f"{statistics.median(d.cost.wall for d in each):.1f} s" for each in runs.values()),
        ),
    ]
    failed = sum(
        mark == FOUND and done.status == 1
        for mark, done in zip(marks["envcheck"], runs["envcheck"][1:], strict=True)
    )
    verdict = Verdict(
        "Broken roots",
        "each fails and is named",
        f"{failed} of {len(FAULTS)}",
        failed == len(FAULTS),
    )
    return Result([verdict], details=markdown(("Fault", *runs), rows))


def _tools() -> list[Tool]:
    return [
        Tool("envcheck", _envcheck, PASSES),
        Tool("env-doctor", _env_doctor, r'(?s)"580\.65\.06".*"torch": {[^}]*"success"'),
        Tool("testinfra", _testinfra, "^2 passed", _lines_of_code(Path(testinfra_checks.__file__))),
        Tool("syft", lambda fault, _: inputs.syft(f"dir:{fault.root()}"), r"^torchvision +\d"),
    ]


def _envcheck(fault: Fault, _: Path) -> list[str | Path]:
    variables = (f"--env={name}={value}" for name, value in fault.env.items())
    return envcheck(
        "validate", fault.root(), "--quiet", f"--host=gpu=H100,driver={fault.driver[0]}", *variables
    )


def _env_doctor(fault: Fault, folder: Path) -> list[str | Path]:
    # A fresh copy of its table keeps it from asking GitHub for one.
    tables = {"compatibility": "cache", "inference_engines": "engines_cache"}
    fresh = "".join(
        f"cp /tmp/tool/env_doctor/data/{a}.json ~/.env_doctor_{b}.json; " for a, b in tables.items()
    )
    return _inside(
        fault, folder, ENV_DOCTOR, "env_doctor.cli:main", "check", "--json", before=fresh
    )


def _testinfra(fault: Fault, folder: Path) -> list[str | Path]:
    # Only the messages are shown: the source of the tests would hold every clue.
    options = (
        "-q",
        "--assert=plain",
        "--tb=no",
        "-rf",
        "-p",
        "no:cacheprovider",
        "--show-capture=no",
    )
    return _inside(fault, folder, TESTINFRA, "pytest:main", *options, "/tmp/driver/test_image.py")


def _inside(
    fault: Fault,
    folder: Path,
    requirements: tuple[str, ...],
    entry: str,
    *arguments: str,
    before: str = "",
) -> list[str | Path]:
    """In the root's own Python, on a machine with an H100.

    The tool's packages are seen by its process alone.
    """
    pip = (
        sys.executable,
        "-m",
        "pip",
        "install",
        "--python-version=3.11",
        "--only-binary=:all:",
        *requirements,
    )
    site = inputs.kept(requirements[0], lambda path: run(*pip, "--target", path))
    driver = dict(zip(("DOUBLE_NVML_DRIVER", "DOUBLE_NVML_CUDA"), fault.driver, strict=True))
    # CI keeps pytest from cutting its messages short.
    env = {**DRIVER, **driver, "CI": "true", **fault.env}
    start = f"import pkgutil, sys; main = pkgutil.resolve_name({entry!r}); sys.exit(main())"
    python = ("python3", "-c", f"import sys; sys.path.append('/tmp/tool'); {start}", *arguments)
    prefix = sandbox(fault.root(), env, {"/tmp/driver": folder, "/tmp/tool": site})
    return [*prefix, "sh", "-c", f'{before}exec "$@"', "sh", *python]


def _prepare(folder: Path) -> None:
    management.nvml(folder)
    shutil.copy(testinfra_checks.__file__, folder / "test_image.py")
    (folder / "versions.txt").write_text(
        run(*sandbox(inputs.root()), "python3", "-c", testinfra_checks.VERSIONS)
    )


def _runs(tool: Tool, folder: Path) -> list[Done]:
    """The healthy root comes first."""
    return [
        once(
            Command(
                f"{tool.name}, {fault.name}",
                tool.argv(fault, folder),
                tool.healthy * (fault is HEALTHY),
                (0, 1, 2),
            )
        )
        for fault in (HEALTHY, *FAULTS)
    ]


def _mark(fault: Fault, done: Done, control: Done) -> str:
    """Only lines that differ from the healthy root's count."""
    before, after = (
        {_CHANGES_ANYWAY.sub("", line) for line in each.output.splitlines()}
        for each in (control, done)
    )
    changed = "\n".join(before ^ after).strip()
    return FOUND if re.search(fault.clue, changed, re.IGNORECASE) else VAGUE if changed else MISSED


def _lines_of_code(path: Path) -> int:
    text = path.read_text()
    return sum(map(bool, text.splitlines()[ast.parse(text).body[0].end_lineno :]))
