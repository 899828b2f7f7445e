"""Runs real imports, each in a child of its own, and reads what `import_probe` saw in them."""

from __future__ import annotations

import json
import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any, Dict, Sequence

from envcheck.core.components.table import BY_LIBRARY, COMPONENTS
from envcheck.core.context import TargetContext
from envcheck.core.facts.loading import Probe, UncleanExit
from envcheck.core.formats.sonames import stem
from envcheck.core.frameworks.ecosystem import NO_GPU_ERROR, NUMPY_ABI_ERROR
from envcheck.core.frameworks.registry import BY_MODULE, PROBE_ENV
from envcheck.core.kinds import ProcessEnd
from envcheck.core.loader.host_libraries import GPU_MARKER_PATHS
from envcheck.core.process.child import ChildResult, run_child
from envcheck.core.process.hang_detector import HEARTBEAT, HangDetector
from envcheck.core.process.protocol import describe_ending, parse_answers, read_probe_script
from envcheck.core.redaction import redact

MAX_PARALLEL_IMPORTS = 4  # importing a framework takes half a gigabyte
EXIT_TIMEOUT = 10.0  # seconds that a process may take to end after its import

# How much of a failure is kept. Lengths are in characters.
_MAX_STDERR_LENGTH = 4000
_MAX_ERROR_LENGTH = 1000
_MAX_CHAINED_ERRORS = 4
_MAX_FRAMES = 40
_MAX_LEAD_IN = 200  # of the line of NumPy's complaint, before the words that give it away

# For each library that can tell its version: its name, its function, and how that is called
_VERSION_CALLS = [(name, *spec.call) for spec in COMPONENTS if spec.call for name in spec.names]
_DUMPED_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.M)

# One line of JSON from the probe. That with a "result" is the outcome of the import.
Answer = Dict[str, Any]


@dataclass(frozen=True)
class ImportResult:
    """What was seen in one real import."""

    probe: Probe
    maps: tuple[str, ...] | None = None  # the files mapped as code; None if that could not be seen
    failed_library: str = ""  # the name or path of the library whose load failed
    versions: dict[str, str] = field(default_factory=dict)  # that libraries gave, by their path
    # The interpreter's executable, path, suffixes, version and env, from before the import
    interpreter_state: Answer = field(default_factory=dict)
    was_asked: bool = False  # the probe did more in the process than the import


def run_imports(
    context: TargetContext, python: str, prerequisites: dict[str, tuple[str, ...]]
) -> dict[str, ImportResult]:
    """Import each key of `prerequisites` after the modules of its value, several at a time."""

    def run(name: str) -> ImportResult:
        return run_import(context, python, modules=(*prerequisites[name], name))

    workers = min(MAX_PARALLEL_IMPORTS, len(os.sched_getaffinity(0)))
    with ThreadPoolExecutor(workers) as pool:
        results = pool.map(run, prerequisites)
        return dict(zip(prerequisites, results))


def run_import(context: TargetContext, python: str, modules: tuple[str, ...]) -> ImportResult:
    """Import modules one after the other in a new process. With none, only start Python."""
    context.progress(f"importing {modules[-1]}" if modules else "starting Python")
    result = _run_probe(context, python, modules, ask=True)
    if result.probe.unclean_exit is None or not result.was_asked:
        return result

    # The probe's own questions may have spoiled the exit, so only that of a plain import counts.
    plain = _run_probe(context, python, modules, ask=False)
    return replace(result, probe=replace(plain.probe, answers=result.probe.answers))


def _run_probe(
    context: TargetContext, python: str, modules: tuple[str, ...], ask: bool
) -> ImportResult:
    """Run the probe once. With `ask`, it goes on to question the framework and its libraries."""
    request = _make_request(context, modules, ask)
    argv = [python, "-c", read_probe_script("python.import_probe"), json.dumps(request)]
    env = {**PROBE_ENV, **context.env, "PYTHONDONTWRITEBYTECODE": "1"}

    timeout = context.plan.timeout
    hang_detector = HangDetector(timeout)
    try:
        ended = run_child(
            argv, env=env, cwd=context.launch.workdir, timeout=timeout, watch=hang_detector.watch
        )
    except OSError as error:
        message = f"{error.filename or python}: {error.strerror}"
        return ImportResult(Probe(result="error", error=message))

    return _read_result(context, ended, hang_detector)


def _make_request(context: TargetContext, modules: tuple[str, ...], ask: bool) -> dict[str, object]:
    timeout = context.plan.timeout
    request: dict[str, object] = {
        "modules": modules,
        "questions": (),
        "calls": (),
        "seconds": timeout - min(1.0, timeout / 4),  # it dumps its frames just before it is killed
        "exit_seconds": _choose_exit_timeout(context),
    }

    if ask:
        request["calls"] = _VERSION_CALLS
        if modules and modules[-1] in BY_MODULE:
            request["questions"] = BY_MODULE[modules[-1]].questions

    return request


def _choose_exit_timeout(context: TargetContext) -> float:
    return min(EXIT_TIMEOUT, context.plan.timeout / 2)


def _read_result(
    context: TargetContext, ended: ChildResult, hang_detector: HangDetector
) -> ImportResult:
    text = ended.answer.replace(HEARTBEAT, b"").decode("utf-8", "replace")
    lines = parse_answers(text)

    # Text is redacted before it is cut, since half of a secret would not be recognised.
    stderr = _shorten_stderr(redact(ended.stderr.decode("utf-8", "replace"), context.env))

    outcome = _find_answer(lines, "result")
    if not outcome:
        outcome = _infer_outcome(context, ended, text, hang_detector)

    result = outcome["result"]
    if _stopped_without_gpu(context, outcome, stderr):
        result = "driver"

    unclean_exit = None
    if result == "ok":
        unclean_exit = _read_unclean_exit(context, ended, text, stderr)

    probe = Probe(
        result=result,
        seconds=round(ended.seconds, 2),
        error=_join_errors(context, outcome.get("errors", [])),
        missing_module=outcome.get("missing_module", ""),
        frames=_select_job_frames(outcome.get("frames", ())),
        stderr=stderr,
        answers=_read_framework_answers(context, lines),
        unclean_exit=unclean_exit,
    )

    maps = outcome.get("maps")
    return ImportResult(
        probe=probe,
        maps=None if maps is None else tuple(maps),
        failed_library=outcome.get("opened", ""),
        versions=_read_library_versions(lines),
        interpreter_state=_find_answer(lines, "executable"),
        was_asked=bool(_find_answer(lines, "asking")),
    )


def _find_answer(lines: list[Answer], key: str) -> Answer:
    """Return the first line that has a key, or else an empty one."""
    return next((line for line in lines if key in line), {})


def _infer_outcome(
    context: TargetContext, ended: ChildResult, text: str, hang_detector: HangDetector
) -> Answer:
    """Return the outcome of a probe that sent none, from the way in which it ended."""
    timeout = context.plan.timeout
    frames = _parse_dumped_frames(text)

    if ended.timed_out and ended.status is not None:
        excuse = hang_detector.explain_slowness()
        if excuse:
            return {"result": "slow", "errors": [f"{excuse} after {timeout:g} s"], "frames": frames}

    status = None if ended.timed_out else ended.status
    result, error = describe_ending(status, timeout)
    return {"result": result, "errors": [error], "frames": frames}


def _read_unclean_exit(
    context: TargetContext, ended: ChildResult, text: str, stderr: str
) -> UncleanExit | None:
    """Return how the process ended after an import that worked, unless that was with status 0."""
    result: ProcessEnd
    if ended.timed_out or ended.status == -signal.SIGALRM:
        seconds = context.plan.timeout if ended.timed_out else _choose_exit_timeout(context)
        result = "hang"
        error = f"still running after {seconds:g} s"
    elif ended.status:
        result, error = describe_ending(ended.status, context.plan.timeout)
    else:
        return None

    outcome = {"result": result, "errors": [error]}
    if result == "crash" and _stopped_without_gpu(context, outcome, stderr):
        return None

    frames = _select_job_frames(_parse_dumped_frames(text))
    return UncleanExit(result=result, error=error, frames=frames)


def _stopped_without_gpu(context: TargetContext, outcome: Answer, stderr: str) -> bool:
    """Return whether a process stopped because there is no GPU or driver, and that is so."""
    if not re.search(NO_GPU_ERROR, _read_final_message(outcome, stderr)):
        return False

    has_gpu = any(all(map(context.tree.realpath, paths)) for paths in GPU_MARKER_PATHS)
    return not has_gpu


def _read_final_message(outcome: Answer, stderr: str) -> str:
    """Return only the message that an import stopped with.

    Frameworks mention the driver in passing, long before they fail for another reason.
    """
    if outcome["result"] == "exception":
        if outcome["missing_module"]:
            return ""
        return "\n".join(outcome["errors"])

    last_line = stderr.strip().rpartition("\n")[2]
    if outcome["result"] == "exit":
        return f"{outcome['errors'][0]}\n{last_line}"

    is_uncaught_cxx_exception = outcome.get("errors") == ["SIGABRT"] and "what():" in last_line
    return last_line if is_uncaught_cxx_exception else ""


def _join_errors(context: TargetContext, chain: list[str]) -> str:
    redacted = [redact(error.strip(), context.env) for error in chain[:_MAX_CHAINED_ERRORS]]
    return "\ncaused by ".join(error[:_MAX_ERROR_LENGTH] for error in redacted)


def _select_job_frames(frames: Sequence[str]) -> tuple[str, ...]:
    """Return the last frames, without those of the probe and of importlib."""
    kept = [frame for frame in frames if not frame.startswith("<") and "/importlib/" not in frame]
    return tuple(kept[-_MAX_FRAMES:])


def _parse_dumped_frames(text: str) -> list[str]:
    """Return the main thread's frames from faulthandler's dump, the innermost last."""
    # faulthandler prints the innermost call first, and the main thread last.
    main_thread = text.rpartition("most recent call")[2]
    frames = _DUMPED_FRAME.findall(main_thread)
    return [f"{file}:{line} in {function}" for file, line, function in reversed(frames)]


def _shorten_stderr(stderr: str) -> str:
    """Return the end of stderr. NumPy's complaint is kept too, ahead of its long traceback."""
    tail = stderr[-_MAX_STDERR_LENGTH:]
    complaint = NUMPY_ABI_ERROR.search(stderr)
    if complaint is None or len(stderr) <= _MAX_STDERR_LENGTH:
        return tail

    line_start = stderr.rfind("\n", 0, complaint.start()) + 1
    start = max(line_start, complaint.start() - _MAX_LEAD_IN)
    excerpt = stderr[start : start + _MAX_ERROR_LENGTH]
    return f"{excerpt}\n...\n{tail}"


def _read_framework_answers(context: TargetContext, lines: list[Answer]) -> dict[str, str]:
    return {
        line["question"]: redact(line["answer"], context.env)
        for line in lines
        if "question" in line
    }


def _read_library_versions(lines: list[Answer]) -> dict[str, str]:
    """Return the version that each library gave, by its path. A numeric code is decoded."""
    versions = {}
    for line in lines:
        component = BY_LIBRARY.get(stem(line.get("library", "")))
        if component is None:
            continue

        version = line.get("version")
        if component.code and isinstance(version, int):
            version = component.code.version(version)
        if isinstance(version, str):
            versions[line["library"]] = version

    return versions
