"""Runs real imports in children, through `import_probe`."""

from __future__ import annotations

import json
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Sequence

from envcheck.core.components.table import COMPONENTS
from envcheck.core.context import TargetContext
from envcheck.core.facts.loading import Probe
from envcheck.core.frameworks.registry import BY_MODULE, PROBE_ENV
from envcheck.core.process.child import run_child
from envcheck.core.process.hang_detector import HangDetector
from envcheck.core.process.protocol import read_probe_script
from envcheck.core.python.import_results import (
    NO_MODULE,
    ImportResult,
    ProcessResult,
    choose_exit_timeout,
    read_process_result,
)
from envcheck.core.python.job_request import describe_setup, list_statements

MAX_PARALLEL_IMPORTS = 4  # importing a framework takes half a gigabyte

# For each library that can tell its version: its name, its function, and how that is called
_VERSION_CALLS = [(name, *spec.call) for spec in COMPONENTS if spec.call for name in spec.names]


def make_import_pool() -> ThreadPoolExecutor:
    """Return a pool that runs as many children at a time as this machine can bear."""
    return ThreadPoolExecutor(min(MAX_PARALLEL_IMPORTS, len(os.sched_getaffinity(0))))


def run_import(context: TargetContext, python: str, modules: tuple[str, ...]) -> ImportResult:
    """Import the last module, after the others, in a new process. With none, only start Python."""
    context.progress(f"importing {modules[-1]}" if modules else "starting Python")
    asked = run_process(context, python, modules, ask=True)
    result = _take_as_one_import(asked)
    if result.probe.unclean_exit is None or not asked.was_asked:
        return result

    # The probe's own questions may have spoiled the exit, so only that of a plain import counts.
    plain = _take_as_one_import(run_process(context, python, modules, ask=False))
    return replace(result, probe=replace(plain.probe, answers=result.probe.answers))


def run_process(
    context: TargetContext,
    python: str,
    modules: Sequence[str],
    *,
    ask: bool,
    watched: Sequence[str] = (),
) -> ProcessResult:
    """Import modules one after the other in a new process, and let it exit.

    Those in `watched` get a result too, if the others import them. With `ask`, the probe goes on
    to question the frameworks and their libraries, and to try the application's statements.
    """
    request = _make_request(context, modules, watched, ask)
    argv = [
        python,
        "-c",
        read_probe_script("python.import_probe", ["python.job_setup_probe"]),
        json.dumps(request),
    ]
    env = {**PROBE_ENV, **context.env, "PYTHONDONTWRITEBYTECODE": "1"}
    first_module = modules[0] if modules else NO_MODULE

    timeout = context.plan.timeout
    hang_detector = HangDetector(timeout)
    try:
        ended = run_child(
            argv, env=env, cwd=context.launch.workdir, timeout=timeout, watch=hang_detector.watch
        )
    except OSError as error:
        probe = Probe(result="error", error=f"{error.filename or python}: {error.strerror}")
        return ProcessResult(imports={first_module: ImportResult(probe)})

    return read_process_result(context, first_module, ended, hang_detector)


def _make_request(
    context: TargetContext, modules: Sequence[str], watched: Sequence[str], ask: bool
) -> dict[str, object]:
    request: dict[str, object] = {
        "modules": modules,
        "watched": sorted(set(watched) - set(modules)),
        "questions": {},
        "calls": (),
        "statements": (),
        "setup": describe_setup(context, modules),
        "seconds": choose_dump_time(context),
        "exit_seconds": choose_exit_timeout(context),
    }

    if ask:
        frameworks = [name for name in (*watched, *modules[-1:]) if name in BY_MODULE]
        request["questions"] = {name: BY_MODULE[name].questions for name in frameworks}
        request["calls"] = _VERSION_CALLS
        request["statements"] = list_statements(context, [*watched, *modules])

    return request


def choose_dump_time(context: TargetContext) -> float:
    """Return after how many seconds a probe dumps its frames, which is just before it is killed."""
    timeout = context.plan.timeout
    return timeout - min(1.0, timeout / 4)


def _take_as_one_import(process: ProcessResult) -> ImportResult:
    """Return the first import that failed, or else the last, with all that the process mapped."""
    results = list(process.imports.values())
    maps: set[str] = set()

    for result in results:
        maps.update(result.maps or ())
        if result.probe.result != "ok":
            break

    if result.maps is not None:
        result = replace(result, maps=tuple(sorted(maps)))
    if result.probe.result != "ok":
        return result

    probe = replace(result.probe, stderr=process.stderr, unclean_exit=process.unclean_exit)
    return replace(result, probe=probe)
