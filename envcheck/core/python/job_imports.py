"""Runs the job's imports for real: all in one child, in the job's order.

That one run is all that a sound job costs. A module is imported alone only if something went wrong
there, to tell its own fault from one that takes two imports. Modules that are no part of the job
each have a child of their own.
"""

from __future__ import annotations

from concurrent.futures import Executor
from dataclasses import replace
from typing import Iterable, Mapping, NamedTuple

from envcheck.core.context import TargetContext
from envcheck.core.facts.loading import Probe
from envcheck.core.facts.one_process import Conflict, OneProcess
from envcheck.core.python.import_blame import ConflictSearch
from envcheck.core.python.import_results import ImportResult, ProcessResult
from envcheck.core.python.job_process import JobProcess
from envcheck.core.python.real_imports import make_import_pool, run_import, run_process

# For each module to import, those that must be imported before it
ImportPlan = Mapping[str, "tuple[str, ...]"]

_NO_FAULT = ("ok", "driver")


class RealImports(NamedTuple):
    results: dict[str, ImportResult]  # by module
    one_process: OneProcess


def run_imports(
    context: TargetContext, python: str, plan: ImportPlan, job: JobProcess
) -> RealImports:
    """Import every module of a plan."""
    with make_import_pool() as pool:
        runner = _Runner(context, python, plan, job, pool)
        if len(runner.shared) < 2 or not runner.modules:
            return RealImports(runner.import_alone(plan), OneProcess(job.shared_imports))

        together = pool.submit(runner.import_together, ask=True)
        others = runner.import_alone(name for name in plan if name not in runner.shared)
        results, one_process = runner.settle(together.result())

    return RealImports({**others, **results}, one_process)


class _Runner:
    def __init__(
        self, context: TargetContext, python: str, plan: ImportPlan, job: JobProcess, pool: Executor
    ) -> None:
        self._context = context
        self._python = python
        self._plan = plan
        self._job = job
        self._pool = pool

        # The modules that get their result from the shared process. The application's own are not
        # in the plan.
        self.shared = dict.fromkeys(name for name in job.imports if name in plan)

        # Those that the child is told to import. The others come with them.
        modules = []
        for name in filter(plan.__contains__, job.own_imports):
            modules += [*plan[name], name]
        self.modules = list(dict.fromkeys(modules))

    def import_alone(self, names: Iterable[str]) -> dict[str, ImportResult]:
        """Import each module in a child of its own, several at a time."""
        futures = {}
        for name in names:
            modules = (*self._plan[name], name)
            futures[name] = self._pool.submit(run_import, self._context, self._python, modules)

        return {name: future.result() for name, future in futures.items()}

    def import_together(self, ask: bool) -> ProcessResult:
        self._context.progress("importing the job's modules")
        watched = list(self.shared)
        return run_process(self._context, self._python, self.modules, ask=ask, watched=watched)

    def settle(self, process: ProcessResult) -> RealImports:
        """Return the result of each of the job's imports, given the run of them all."""
        results = dict(process.imports)
        conflict = self._settle_failures(results)

        has_clean_exit = process.unclean_exit is None
        if not has_clean_exit:
            has_clean_exit, exit_conflict = self._settle_exit(process, results)
            conflict = conflict or exit_conflict

        ended_well = has_clean_exit and not process.has_failed_import
        return RealImports(results, OneProcess(self._job.imports, ended_well, conflict))

    def _settle_failures(self, results: dict[str, ImportResult]) -> Conflict | None:
        """Complete `results` by importing modules alone. Return the conflict, if there is one."""
        failed = [name for name in results if not _has_worked(results[name])]
        # The job gets past these where it has a GPU.
        stopped = [name for name in failed if results[name].probe.result != "driver"]

        # After one failure, the process is no longer as the job would have it.
        doubtful = [name for name in stopped if name != failed[0]]
        doubtful += [name for name in self.shared if name not in results]

        suspect = ""
        if stopped and stopped[0] == failed[0] and stopped[0] != self.modules[0]:
            suspect = stopped[0]

        alone = self.import_alone(filter(None, [suspect, *doubtful]))
        results.update({name: alone[name] for name in doubtful})
        if not suspect:
            return None

        probe = results[suspect].probe
        if alone[suspect].probe.result in _NO_FAULT:
            return self._make_search().blame_import(suspect, probe)

        if probe.result == "slow":
            results[suspect] = alone[suspect]  # it has had all of the time now
        return None

    def _settle_exit(
        self, process: ProcessResult, results: dict[str, ImportResult]
    ) -> tuple[bool, Conflict | None]:
        """Return whether the job's own exit is clean, or else the conflict behind it, if any.

        An import that ends badly alone gets that exit in `results`.
        """
        worked = [name for name, result in process.imports.items() if _has_worked(result)]
        alone = self.import_alone(worked)

        # The probe's own questions may have spoiled the exit, and cut off later answers.
        if process.was_asked:
            process = self.import_together(ask=False)

        for name, result in alone.items():
            results[name] = _complete_from_own_run(results[name], result, process)

        if process.unclean_exit is None:
            return True, None
        if process.has_failed_import or any(own.probe.unclean_exit for own in alone.values()):
            return False, None

        probe = Probe(result="ok", stderr=process.stderr, unclean_exit=process.unclean_exit)
        return False, self._make_search().blame_exit(probe)

    def _make_search(self) -> ConflictSearch:
        return ConflictSearch(self._context, self._python, self.modules)


def _has_worked(result: ImportResult) -> bool:
    return result.probe.result == "ok"


def _complete_from_own_run(
    shared: ImportResult, alone: ImportResult, process: ProcessResult
) -> ImportResult:
    """Return an import's result in the shared process, with its answers and its exit alone."""
    probe = replace(shared.probe, answers={**alone.probe.answers, **shared.probe.answers})
    if process.unclean_exit and alone.probe.unclean_exit:
        probe = replace(probe, unclean_exit=alone.probe.unclean_exit, stderr=alone.probe.stderr)

    return replace(shared, probe=probe, versions={**alone.versions, **shared.versions})
