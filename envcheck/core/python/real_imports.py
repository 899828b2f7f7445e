"""Real imports, each in a child of its own, and what was seen in them."""

from __future__ import annotations

import json
import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any, Sequence

from envcheck.core.components.table import BY_LIBRARY, COMPONENTS
from envcheck.core.context import TargetContext
from envcheck.core.facts.loading import Probe, UncleanExit
from envcheck.core.formats.sonames import stem
from envcheck.core.frameworks.ecosystem import NO_GPU, NUMPY_ABI
from envcheck.core.frameworks.registry import BY_MODULE, PROBE_ENV
from envcheck.core.kinds import ProcessEnd
from envcheck.core.loader.host_libraries import GPU_MARKS
from envcheck.core.process.child import Ended, run_child
from envcheck.core.process.hang_detector import BEAT, HangDetector
from envcheck.core.process.protocol import answers, ending, script
from envcheck.core.redaction import redact

MAX_AT_ONCE = 4  # importing a framework takes half a gigabyte
MAX_TEXT, MAX_FRAMES = 4000, 40
EXIT_SECONDS = 10.0  # that a process may take to end after its import
_CALLS = [(name, *spec.call) for spec in COMPONENTS if spec.call for name in spec.names]
_DUMPED_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.M)


@dataclass(frozen=True)
class ImportResult:
    probe: Probe
    maps: tuple[str, ...] | None = None  # the files mapped as code; None if that could not be seen
    opened: str = ""  # the library whose load failed
    versions: dict[str, str] = field(
        default_factory=dict
    )  # what libraries said of themselves, by path
    startup: dict[str, Any] = field(
        default_factory=dict
    )  # executable, path, suffixes, version and env
    was_asked: bool = False  # the probe did more in the process than the import


def run_imports(
    context: TargetContext, python: str, wanted: dict[str, tuple[str, ...]]
) -> dict[str, ImportResult]:
    """`wanted` gives, for each module, those to import before it."""
    with ThreadPoolExecutor(min(MAX_AT_ONCE, len(os.sched_getaffinity(0)))) as pool:
        return dict(
            zip(
                wanted,
                pool.map(lambda name: run_import(context, python, (*wanted[name], name)), wanted),
            )
        )


def run_import(context: TargetContext, python: str, modules: tuple[str, ...]) -> ImportResult:
    """With no modules, it only starts the interpreter."""
    context.progress(f"importing {modules[-1]}" if modules else "starting Python")
    sighting = _run_probe(context, python, modules, ask=True)
    if sighting.probe.unclean_exit is None or not sighting.was_asked:
        return sighting

    # The probe's own questions may have caused that, so only a plain import counts.
    plain = _run_probe(context, python, modules, ask=False).probe
    return replace(sighting, probe=replace(plain, answers=sighting.probe.answers))


def _run_probe(
    context: TargetContext, python: str, modules: tuple[str, ...], ask: bool
) -> ImportResult:
    """With `ask`, the framework and the libraries that were loaded are asked about themselves afterwards."""
    timeout = context.plan.timeout
    framework = BY_MODULE.get(modules[-1]) if modules else None
    request = {
        "modules": modules,
        "questions": framework.questions if framework and ask else (),
        "calls": _CALLS if ask else (),
        "seconds": timeout - min(1.0, timeout / 4),
        "exit_seconds": _exit_seconds(context),
    }
    env = {**PROBE_ENV, **context.env, "PYTHONDONTWRITEBYTECODE": "1"}
    argv = [python, "-c", script("python.import_probe"), json.dumps(request)]
    pace = HangDetector(timeout)
    try:
        ended = run_child(
            argv, env=env, cwd=context.launch.workdir, timeout=timeout, watch=pace.watch
        )
    except OSError as error:
        return ImportResult(Probe("error", error=f"{error.filename or python}: {error.strerror}"))
    return _read(context, ended, pace)


def _read(context: TargetContext, ended: Ended, pace: HangDetector) -> ImportResult:
    text = ended.answer.replace(BEAT, b"").decode("utf-8", "replace")
    lines = answers(text)
    outcome = next((line for line in lines if "result" in line), None) or _unanswered(
        context, ended, text, pace
    )
    errors = "\ncaused by ".join(
        error.strip()[: MAX_TEXT // 4] for error in outcome.get("errors", [])[:4]
    )
    stderr = _excerpt(ended.stderr.decode("utf-8", "replace"))
    result = outcome["result"]
    if _lacked_gpu(context, outcome, stderr):
        result = "driver"
    probe = Probe(
        result=result,
        seconds=round(ended.seconds, 2),
        error=redact(errors, context.env),
        missing_module=outcome.get("missing_module", ""),
        frames=_own_frames(outcome.get("frames", ())),
        stderr=redact(stderr, context.env),
        answers={
            line["question"]: redact(line["answer"], context.env)
            for line in lines
            if "question" in line
        },
        unclean_exit=_read_exit(context, ended, text, stderr) if result == "ok" else None,
    )
    maps = outcome.get("maps")
    startup = next((line for line in lines if "executable" in line), {})
    return ImportResult(
        probe=probe,
        maps=None if maps is None else tuple(maps),
        opened=outcome.get("opened", ""),
        versions=_versions(lines),
        startup=startup,
        was_asked=any("asking" in line for line in lines),
    )


def _read_exit(context: TargetContext, ended: Ended, text: str, stderr: str) -> UncleanExit | None:
    """Return how the process of an import that worked came to its end, unless that was with status 0."""
    result: ProcessEnd
    if ended.timed_out or ended.status == -signal.SIGALRM:
        seconds = context.plan.timeout if ended.timed_out else _exit_seconds(context)
        result, error = "hang", f"still running after {seconds:g} s"
    elif ended.status:
        result, error = ending(ended.status, context.plan.timeout)
    else:
        return None

    if result == "crash" and _lacked_gpu(context, {"result": result, "errors": [error]}, stderr):
        return None
    return UncleanExit(result=result, error=error, frames=_own_frames(_dumped_frames(text)))


def _exit_seconds(context: TargetContext) -> float:
    return min(EXIT_SECONDS, context.plan.timeout / 2)


def _lacked_gpu(context: TargetContext, outcome: dict[str, Any], stderr: str) -> bool:
    """Whether a process stopped because there is no GPU or driver, on a machine that indeed has none."""
    if not re.search(NO_GPU, _last_words(outcome, stderr)):
        return False
    return not any(all(map(context.tree.real, row)) for row in GPU_MARKS)


def _own_frames(frames: Sequence[str]) -> tuple[str, ...]:
    """Return the last frames, without those of the probe and of importlib."""
    own = [frame for frame in frames if not frame.startswith("<") and "/importlib/" not in frame]
    return tuple(own[-MAX_FRAMES:])


def _dumped_frames(text: str) -> list[str]:
    """faulthandler prints the innermost call first, and the main thread last."""
    frames = _DUMPED_FRAME.findall(text.rpartition("most recent call")[2])
    return ["{}:{} in {}".format(*frame) for frame in reversed(frames)]


def _last_words(outcome: dict[str, Any], stderr: str) -> str:
    """What an import stopped with. Frameworks mention the driver in passing, long before they fail otherwise."""
    last = stderr.strip().rpartition("\n")[2]
    if outcome["result"] == "exception":
        return "" if outcome["missing_module"] else "\n".join(outcome["errors"])
    if outcome["result"] == "exit":
        return f"{outcome['errors'][0]}\n{last}"
    return (
        last if outcome.get("errors") == ["SIGABRT"] and "what():" in last else ""
    )  # an uncaught C++ exception


def _unanswered(
    context: TargetContext, ended: Ended, text: str, pace: HangDetector
) -> dict[str, Any]:
    if ended.timed_out and ended.status is not None and pace.excuse():
        result, error = "slow", f"{pace.excuse()} after {context.plan.timeout:g} s"
    else:
        result, error = ending(None if ended.timed_out else ended.status, context.plan.timeout)
    return {"result": result, "errors": [error], "frames": _dumped_frames(text)}


def _excerpt(stderr: str) -> str:
    """The end, and before it NumPy's complaint, which comes early and ahead of a long traceback."""
    complaint = NUMPY_ABI.search(stderr)
    if complaint is None or len(stderr) <= MAX_TEXT:
        return stderr[-MAX_TEXT:]
    start = stderr.rfind("\n", 0, complaint.start()) + 1
    return (
        stderr[max(start, complaint.start() - 200) :][: MAX_TEXT // 4]
        + "\n...\n"
        + stderr[-MAX_TEXT:]
    )


def _versions(lines: list[dict[str, Any]]) -> dict[str, str]:
    versions = {}
    for line in lines:
        spec = BY_LIBRARY.get(stem(line.get("library", "")))
        answer = line.get("version")
        version = (
            spec.code.version(answer) if spec and spec.code and isinstance(answer, int) else answer
        )
        if spec and isinstance(version, str):
            versions[line["library"]] = version
    return versions
