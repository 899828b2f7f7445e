"""Reads what `import_probe` saw in one process: each import's outcome, and how it ended."""

from __future__ import annotations

import re
import signal
from dataclasses import dataclass, field
from typing import Any, Dict, NamedTuple, Sequence

from envcheck.core.components.table import BY_LIBRARY
from envcheck.core.context import TargetContext
from envcheck.core.facts.loading import Probe, UncleanExit
from envcheck.core.formats.sonames import stem
from envcheck.core.frameworks.ecosystem import NO_GPU_ERROR, NUMPY_ABI_ERROR
from envcheck.core.kinds import ProcessEnd
from envcheck.core.loader.host_libraries import GPU_MARKER_PATHS
from envcheck.core.process.child import ChildResult
from envcheck.core.process.hang_detector import HEARTBEAT, HangDetector
from envcheck.core.process.protocol import describe_ending, parse_answers
from envcheck.core.redaction import redact

EXIT_TIMEOUT = 10.0  # seconds that a process may take to end after its imports
NO_MODULE = ""  # stands for the start of Python, in a process that imports nothing

# How much of a failure is kept. Lengths are in characters.
_MAX_STDERR_LENGTH = 4000
_MAX_ERROR_LENGTH = 1000
_MAX_CHAINED_ERRORS = 4
_MAX_FRAMES = 40
_MAX_LEAD_IN = 200  # of the line of NumPy's complaint, before the words that give it away

_DUMPED_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.M)
_STDERR_MARK = re.compile("\n\0envcheck imports ([^\0]*)\0\n")

# One line of JSON from the probe. That with a "result" is the outcome of an import.
Answer = Dict[str, Any]


class StatementError(NamedTuple):
    text: str  # empty if the statement works
    is_import_error: bool


@dataclass(frozen=True)
class ImportResult:
    """What was seen in one real import."""

    probe: Probe
    # The files mapped as code by Python or by this import; None if that could not be seen
    maps: tuple[str, ...] | None = None
    failed_library: str = ""  # the name or path of the library whose load failed
    versions: dict[str, str] = field(default_factory=dict)  # that libraries gave, by their path
    # The interpreter's executable, path, suffixes, version and env, from before the import
    interpreter_state: Answer = field(default_factory=dict)
    # The application's statements that were tried in the same process, with their errors
    statement_errors: dict[str, StatementError] = field(default_factory=dict)


@dataclass(frozen=True)
class ProcessResult:
    """What was seen in one run of the probe."""

    # The imports that it got to, in the order in which they ended. Their probes hold no exit.
    imports: dict[str, ImportResult]
    unclean_exit: UncleanExit | None = None
    stderr: str = ""  # the end of all that it wrote
    was_asked: bool = False  # the probe did more in the process than the imports

    @property
    def has_failed_import(self) -> bool:
        return any(result.probe.result != "ok" for result in self.imports.values())


def choose_exit_timeout(context: TargetContext) -> float:
    return min(EXIT_TIMEOUT, context.plan.timeout / 2)


def read_process_result(
    context: TargetContext, first_module: str, ended: ChildResult, hang_detector: HangDetector
) -> ProcessResult:
    """Return the result of a run. What goes wrong before any import counts for `first_module`."""
    text = ended.answer.replace(HEARTBEAT, b"").decode("utf-8", "replace")
    lines = parse_answers(text)
    lines_by_module = _group_by_module(lines)

    # Text is redacted before it is cut, since half of a secret would not be recognised.
    marked_stderr = ended.stderr.decode("utf-8", "replace")
    whole_stderr = shorten_stderr(redact(_STDERR_MARK.sub("", marked_stderr), context.env))
    stderr_by_module = split_stderr(marked_stderr, first_module)

    unclean_exit = None
    if find_answer(lines, "finished"):
        unclean_exit = _read_unclean_exit(context, ended, text, whole_stderr)
        lines_by_module.setdefault(first_module, [{"result": "ok", "seconds": ended.seconds}])
    else:
        last_module = find_answer(lines[::-1], "importing").get("importing", first_module)
        outcome = infer_outcome(context, ended, text, hang_detector)
        lines_by_module.pop(last_module, None)
        lines_by_module[last_module] = [{**outcome, "seconds": ended.seconds}]

    versions = _read_library_versions(lines)
    interpreter_state = find_answer(lines, "executable")
    statement_errors = {
        line["statement"]: StatementError(
            _join_errors(context, line["errors"]), line.get("is_import_error", False)
        )
        for line in lines
        if "statement" in line
    }

    imports = {}
    for module, own_lines in lines_by_module.items():
        outcome = _merge_outcomes(own_lines)
        stderr = shorten_stderr(redact(stderr_by_module.get(module, ""), context.env))
        answers = read_framework_answers(context, own_lines)

        imports[module] = ImportResult(
            probe=make_probe(context, outcome, stderr, answers),
            maps=outcome["maps"],
            failed_library=outcome.get("opened", ""),
            versions=versions,
            interpreter_state=interpreter_state,
            statement_errors=statement_errors,
        )

    return ProcessResult(
        imports=imports,
        unclean_exit=unclean_exit,
        stderr=whole_stderr,
        was_asked=bool(find_answer(lines, "asking")),
    )


def _group_by_module(lines: list[Answer]) -> dict[str, list[Answer]]:
    """Return the lines about each module that has an outcome."""
    groups: dict[str, list[Answer]] = {}
    for line in lines:
        if "result" in line:
            groups.setdefault(line["module"], []).append(line)
        elif line.get("module") in groups:
            groups[line["module"]].append(line)

    return groups


def _merge_outcomes(lines: list[Answer]) -> Answer:
    """Return a module's outcome. It has two if another module imported it before its turn."""
    outcomes = [line for line in lines if "result" in line]
    merged = {**outcomes[-1], "maps": None}
    merged["seconds"] = sum(outcome["seconds"] for outcome in outcomes)

    if outcomes[-1].get("maps") is not None:
        paths = {path for outcome in outcomes for path in outcome["maps"] or ()}
        merged["maps"] = tuple(sorted(paths))

    return merged


def split_stderr(stderr: str, first_module: str) -> dict[str, str]:
    """Return what was written from the start of each import to the start of the next."""
    preamble, *parts = _STDERR_MARK.split(stderr)

    by_module = {first_module: preamble}
    for module, text in zip(parts[::2], parts[1::2]):
        by_module[module] = by_module.get(module, "") + text

    return by_module


def make_probe(
    context: TargetContext, outcome: Answer, stderr: str, answers: dict[str, str]
) -> Probe:
    result = outcome["result"]
    if _stopped_without_gpu(context, outcome, stderr):
        result = "driver"

    return Probe(
        result=result,
        seconds=round(outcome["seconds"], 2),
        error=_join_errors(context, outcome.get("errors", [])),
        missing_module=outcome.get("missing_module", ""),
        frames=_select_job_frames(outcome.get("frames", ())),
        stderr=stderr,
        answers=answers,
    )


def find_answer(lines: list[Answer], key: str) -> Answer:
    """Return the first line that has a key, or else an empty one."""
    return next((line for line in lines if key in line), {})


def infer_outcome(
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
        seconds = context.plan.timeout if ended.timed_out else choose_exit_timeout(context)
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


def shorten_stderr(stderr: str) -> str:
    """Return the end of stderr. NumPy's complaint is kept too, ahead of its long traceback."""
    tail = stderr[-_MAX_STDERR_LENGTH:]
    complaint = NUMPY_ABI_ERROR.search(stderr)
    if complaint is None or len(stderr) <= _MAX_STDERR_LENGTH:
        return tail

    line_start = stderr.rfind("\n", 0, complaint.start()) + 1
    start = max(line_start, complaint.start() - _MAX_LEAD_IN)
    excerpt = stderr[start : start + _MAX_ERROR_LENGTH]
    return f"{excerpt}\n...\n{tail}"


def read_framework_answers(context: TargetContext, lines: list[Answer]) -> dict[str, str]:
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
