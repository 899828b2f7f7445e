"""Runs one process of a rehearsal, and reads its answer."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, field, replace
from typing import Mapping

from envcheck.core.context import TargetContext
from envcheck.core.facts.rehearsal import FailedAttempt, RehearsedImport
from envcheck.core.frameworks.registry import BY_MODULE
from envcheck.core.process.child import ChildResult, run_child
from envcheck.core.process.hang_detector import HEARTBEAT, HangDetector
from envcheck.core.process.protocol import parse_answers, read_probe_script
from envcheck.core.python import import_results
from envcheck.core.python.import_results import Answer
from envcheck.core.python.job_request import describe_setup, list_statements
from envcheck.core.python.real_imports import choose_dump_time
from envcheck.core.redaction import redact
from envcheck.core.rehearsal import loader_log
from envcheck.core.rehearsal.processes import PlannedProcess
from envcheck.core.stand_in.session import is_stand_in_path

_HELPERS = ("python.job_setup_probe", "python.import_probe")
_MAX_LOG = 16 << 20  # bytes of stderr
_MAX_ERROR_LENGTH = 500
_MAX_ANSWER_LENGTH = 4000
_LIBRARY_PATH = re.compile(r"/[\w./+-]+\.so\b")


@dataclass
class ProbeAnswer:
    """What one process of a rehearsal has shown."""

    failure: str = ""  # why the stand-in was not in the process
    imports: list[RehearsedImport] = field(default_factory=list)
    attempts: list[FailedAttempt] = field(default_factory=list)
    # The paths of libraries in what each import wrote to stderr, with that import
    mentioned: dict[str, str] = field(default_factory=dict)
    extensions: dict[str, str] = field(default_factory=dict)  # each with its error, or ""
    imported_files: tuple[str, ...] = ()  # that were mapped after the imports
    files: tuple[str, ...] = ()  # the same, after the application's statements too
    is_finished: bool = False
    stopped_in: str = ""  # the module in which it crashed, hung or exited


def run_probe(
    context: TargetContext, python: str, process: PlannedProcess, env: Mapping[str, str]
) -> ProbeAnswer:
    """Run a planned process in an environment that has the stand-in."""
    timeout = context.plan.timeout
    hang_detector = HangDetector(timeout)
    try:
        ended = run_child(
            [python, "-c", read_probe_script("rehearsal.probe", _HELPERS)],
            env={**env, "LD_DEBUG": "files"},
            cwd=context.launch.workdir,
            timeout=timeout,
            stdin=json.dumps(_make_request(context, process)).encode(),
            keep=_MAX_LOG,
            watch=hang_detector.watch,
        )
    except OSError as error:
        return ProbeAnswer(failure=f"{python} cannot be started: {error.strerror}")

    answer = _AnswerReader(context, ended, hang_detector).read()
    if not answer.is_finished and not answer.stopped_in:
        _add_untried_extensions(answer, process)
    return answer


def _add_untried_extensions(answer: ProbeAnswer, process: PlannedProcess) -> None:
    for extension in process.extensions:
        if extension.candidates and answer.extensions.keys().isdisjoint(extension.variants):
            path, _ = extension.candidates[0]
            answer.extensions[path] = "the process ended before its turn"


def _make_request(context: TargetContext, process: PlannedProcess) -> dict[str, object]:
    frameworks = [BY_MODULE[name] for name in process.modules if name in BY_MODULE]
    return {
        "modules": process.modules,
        "statements": list_statements(context, process.modules),
        "setup": describe_setup(context, process.modules),
        "questions": {framework.module: framework.gpu_questions for framework in frameworks},
        "extensions": process.extensions,
        "seconds": choose_dump_time(context),
    }


class _AnswerReader:
    def __init__(self, context: TargetContext, ended: ChildResult, detector: HangDetector) -> None:
        self._context = context
        self._ended = ended
        self._hang_detector = detector

        self._text = ended.answer.replace(HEARTBEAT, b"").decode("utf-8", "replace")
        self._lines = parse_answers(self._text)
        self._stderr = import_results.split_stderr(ended.stderr.decode("utf-8", "replace"), "")

    def read(self) -> ProbeAnswer:
        if not any(map(is_stand_in_path, self._find("at_start").get("at_start") or ())):
            return ProbeAnswer(failure=self._explain_absent_stand_in())

        answer = ProbeAnswer(
            imported_files=self._list_files("imported"),
            files=self._list_files("maps"),
            is_finished=bool(self._find("finished")),
        )
        self._read_lines(answer)

        for module, stderr in self._stderr.items():
            if module:
                self._read_stderr(answer, module, stderr)
        return answer

    def _read_lines(self, answer: ProbeAnswer) -> None:
        running: Answer = {}
        for line in self._lines:
            if "starting" in line:
                running = line
            elif "ended" in line:
                answer.imports.append(self._make_import(running, line))
                running = {}
            elif "attempt" in line and running:
                answer.attempts.append(self._make_attempt(line["attempt"], running["module"]))
            elif "extension" in line:
                answer.extensions[line["extension"]] = self._shorten(line["error"])

        if running:
            outcome = import_results.infer_outcome(
                self._context, self._ended, self._text, self._hang_detector
            )
            outcome["seconds"] = self._ended.seconds
            answer.stopped_in = running["module"]
            answer.imports.append(self._make_import(running, outcome))

    def _read_stderr(self, answer: ProbeAnswer, module: str, stderr: str) -> None:
        known = {attempt.name for attempt in answer.attempts}
        for path in loader_log.list_failed_opens(stderr):
            if path not in known:
                answer.attempts.append(FailedAttempt("library", path, by=module))

        for path in _LIBRARY_PATH.findall(loader_log.strip_log(stderr)):
            answer.mentioned.setdefault(path, module)

    def _make_import(self, start: Answer, outcome: Answer) -> RehearsedImport:
        module = start["module"]

        stderr = ""
        if outcome["result"] != "ok":
            stderr = loader_log.strip_log(self._stderr.get(module, ""))
            stderr = import_results.shorten_stderr(redact(stderr, self._context.env))

        answers = {}
        if start["starting"] == f"import {module}":
            own_lines = [line for line in self._lines if line.get("module") == module]
            whole = import_results.read_framework_answers(self._context, own_lines)
            answers = {name: text[:_MAX_ANSWER_LENGTH] for name, text in whole.items()}

        outcome = {"missing_module": "", **outcome}
        probe = import_results.make_probe(self._context, outcome, stderr, answers)
        rehearsed = RehearsedImport(start["starting"], module, probe)

        if outcome.get("cause"):
            return replace(rehearsed, cause=self._make_attempt(outcome["cause"], module))
        return rehearsed

    def _make_attempt(self, attempt: Answer, module: str) -> FailedAttempt:
        error = self._shorten(attempt.get("error", ""))
        return FailedAttempt(attempt["kind"], attempt["name"], by=module, error=error)

    def _explain_absent_stand_in(self) -> str:
        if self._find("at_start").get("at_start", ()) is None:
            return "the target has no /proc"

        output = loader_log.strip_log(self._stderr.get("", "")).strip()
        return self._shorten(output.rpartition("\n")[2]) or "the job's Python does not preload it"

    def _list_files(self, key: str) -> tuple[str, ...]:
        paths = self._find(key).get(key) or ()
        return tuple(path for path in paths if not is_stand_in_path(path))

    def _find(self, key: str) -> Answer:
        return import_results.find_answer(self._lines, key)

    def _shorten(self, text: str) -> str:
        return redact(text, self._context.env)[:_MAX_ERROR_LENGTH]
