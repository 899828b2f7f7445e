"""Runs the rehearsals beside the plain imports, and puts their facts together."""

from __future__ import annotations

import contextlib
import copy
import os
import re
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Iterator, Mapping, Sequence

from envcheck.core.context import TargetContext
from envcheck.core.facts.loading import EntryPoint
from envcheck.core.facts.rehearsal import FailedAttempt, Rehearsal, RehearsalRun, RehearsedImport
from envcheck.core.filesystem import Unreadable
from envcheck.core.frameworks.registry import PROBE_ENV
from envcheck.core.loader.host_libraries import NVIDIA_MARKER_PATHS
from envcheck.core.python.entry_points import PythonEntryPoints
from envcheck.core.python.environment import PythonEnvironment
from envcheck.core.rehearsal.gpus import HostGroup, group_hosts
from envcheck.core.rehearsal.processes import PlannedProcess, ProcessPlanner
from envcheck.core.rehearsal.run_probe import ProbeAnswer, run_probe
from envcheck.core.rehearsal.tracing import LoadTracer
from envcheck.core.stand_in.session import PretendedGpu, StandInUnavailable, open_stand_in

MAX_PARALLEL_PROCESSES = 4  # each takes as much memory as the job's imports
MAX_TRIES = 3  # of one process
# Of the timeout, for an import that has hung as another GPU and would cost all of it again
AFTER_HANG_SHARE = 1 / 4
MAX_HIDDEN = 100  # attempts that are kept of one run

_NVIDIA_PCI_VENDOR = "0x10de"
_KIND_ORDER = ("build", "library", "program", "module")


class Rehearser:
    """Rehearses the job of one interpreter. Call `start`, and later `finish`."""

    def __init__(self, environment: PythonEnvironment, entry_points: PythonEntryPoints) -> None:
        self._environment = environment
        self._context = environment.context
        self._entry_points = entry_points

        self._not_run = ""
        self._answers: dict[HostGroup, list[Future[list[ProbeAnswer]]]] = {}
        self._hung: set[str] = set()

    def start(self, real_imports: Mapping[str, object]) -> None:
        """Start the processes in the background, if the job uses CUDA and has no GPU here."""
        context = self._context
        if context.plan.tier != "exec" or _has_nvidia_gpu(context):
            return

        entry_points = self._entry_points
        planner = ProcessPlanner(self._environment, entry_points.selection, entry_points.extensions)
        processes = planner.plan(real_imports, own=entry_points.job_process.own_imports)
        if not processes:
            return

        self._not_run = _find_reason_not_to_run(context)
        if self._not_run:
            return

        # The plain imports take the other half of the cores.
        cores = len(os.sched_getaffinity(0))
        pool = ThreadPoolExecutor(max(1, min(MAX_PARALLEL_PROCESSES, cores // 2)))
        for group in group_hosts(context.plan.hosts, self._find_job_cuda()):
            self._answers[group] = [pool.submit(self._run, group.gpu, item) for item in processes]
        pool.shutdown(wait=False)

    def finish(self, entries: Sequence[EntryPoint]) -> Rehearsal | None:
        """Wait for the processes. `entries` are the entry points as found without the stand-in."""
        if not self._answers and not self._not_run:
            return None

        runs = []
        for group, futures in self._answers.items():
            self._context.progress(f"rehearsing the start on {group.gpu.model}")
            answers = [answer for future in futures for answer in future.result()]
            runs.append(self._make_run(group, answers, entries))
        return Rehearsal(tuple(runs), self._not_run)

    def _find_job_cuda(self) -> str:
        builds = self._environment.builds.values()
        releases = (build.accelerator_version for build in builds if build.accelerator == "cuda")
        return next(filter(None, releases), "")

    def _run(self, gpu: PretendedGpu, process: PlannedProcess) -> list[ProbeAnswer]:
        """Run a process. If an import ends it, run it again without that one."""
        answers: list[ProbeAnswer] = []
        while len(answers) < MAX_TRIES:
            answer = self._run_once(gpu, process)
            answers.append(answer)
            if answer.stopped_in in ("", process.modules[-1]):
                break

            others = tuple(name for name in process.modules if name != answer.stopped_in)
            process = process._replace(modules=others)

        return answers

    def _run_once(self, gpu: PretendedGpu, process: PlannedProcess) -> ProbeAnswer:
        context = copy.copy(self._context)
        if not self._hung.isdisjoint(process.modules):
            context.plan = replace(context.plan, timeout=context.plan.timeout * AFTER_HANG_SHARE)

        env = {**PROBE_ENV, **context.env, "PYTHONDONTWRITEBYTECODE": "1"}
        env.pop("LD_DEBUG_OUTPUT", None)
        try:
            with open_stand_in(gpu, env) as env:
                answer = run_probe(context, self._environment.python.path, process, env)
        except StandInUnavailable as error:
            return ProbeAnswer(failure=str(error))

        self._hung.update(item.module for item in answer.imports if item.probe.result == "hang")
        return answer

    def _make_run(
        self, group: HostGroup, answers: list[ProbeAnswer], entries: Sequence[EntryPoint]
    ) -> RehearsalRun:
        run = RehearsalRun(
            model=group.gpu.model,
            arch=group.gpu.arch,
            driver=group.gpu.driver,
            hosts=tuple(host.name for host in group.hosts),
            drivers=tuple(dict.fromkeys(host.driver for host in group.hosts)),
            failure=next((answer.failure for answer in answers if answer.failure), ""),
        )

        for answer in answers:
            with self._context.gap_on_error("libraries"):
                run = self._add_answer(run, answer, entries)

        hidden = sorted(run.hidden, key=lambda attempt: _KIND_ORDER.index(attempt.kind))
        return replace(run, hidden=tuple(hidden[:MAX_HIDDEN]))

    def _add_answer(
        self, run: RehearsalRun, answer: ProbeAnswer, entries: Sequence[EntryPoint]
    ) -> RehearsalRun:
        tracer = LoadTracer(self._environment, self._entry_points, entries, answer)
        hidden = list(_list_hidden_attempts(answer, tracer))
        imports = [_with_absent_build(item, tracer) for item in answer.imports]
        traced = [*tracer.trace_fatal_loads(), *tracer.trace_hidden_loads(hidden)]

        # Several processes import the same framework first.
        known_imports = {item.text for item in run.imports}
        known_attempts = {attempt.name for attempt in run.hidden}
        known_entries = {entry.label for entry in run.traced}

        return replace(
            run,
            imports=(*run.imports, *(item for item in imports if item.text not in known_imports)),
            hidden=(*run.hidden, *(item for item in hidden if item.name not in known_attempts)),
            traced=(*run.traced, *(item for item in traced if item.label not in known_entries)),
            extensions={**run.extensions, **answer.extensions},
            files=tuple(sorted({*run.files, *answer.imported_files})),
        )


def _list_hidden_attempts(answer: ProbeAnswer, tracer: LoadTracer) -> Iterator[FailedAttempt]:
    """Yield each attempt that no import ended at, once."""
    seen = {item.cause.name for item in answer.imports if item.cause}

    for attempt in answer.attempts:
        if attempt.name not in seen:
            seen.add(attempt.name)
            yield tracer.find_absent_build(attempt) or attempt

    # A package may look for its build without opening it, and only log that there is none.
    for path, module in answer.mentioned.items():
        build = tracer.find_absent_build(FailedAttempt("library", path, by=module))
        if build is not None and path not in seen:
            yield build


def _with_absent_build(rehearsed: RehearsedImport, tracer: LoadTracer) -> RehearsedImport:
    build = tracer.find_absent_build(rehearsed.cause) if rehearsed.cause else None
    return replace(rehearsed, cause=build) if build else rehearsed


def _find_reason_not_to_run(context: TargetContext) -> str:
    if not context.plan.rehearses:
        return "it was turned off"
    if context.launch.kind == "container":
        return "no GPU is ever pretended inside a running container"

    variables = [context.env, *context.statements.variables.values()]
    if any(re.fullmatch(r"(-\d+)?", env.get("CUDA_VISIBLE_DEVICES", "0")) for env in variables):
        return "its CUDA_VISIBLE_DEVICES hides every GPU"
    return ""


def _has_nvidia_gpu(context: TargetContext) -> bool:
    """Return whether the job has a GPU here. On a node, one with no working driver counts too."""
    tree = context.tree
    if context.launch.with_gpus:
        return True
    if any(all(map(tree.realpath, paths)) for paths in NVIDIA_MARKER_PATHS):
        return True
    if context.launch.kind != "node":
        return False

    with contextlib.suppress(Unreadable):
        vendors = map(tree.text, tree.glob("/sys/bus/pci/devices", "*/vendor"))
        return any((vendor or "").strip() == _NVIDIA_PCI_VENDOR for vendor in vendors)
    return False
