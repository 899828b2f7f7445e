"""The job's Python: what it is, what is installed for it, and what its entry points load.

The collector calls `locate`, then `add_to_inventory`, then `examine` or `examine_without_python`.
"""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, field, replace
from typing import Callable, Container, ContextManager

from envcheck.core.components.packages import Packages
from envcheck.core.context import TargetContext
from envcheck.core.facts.job import StartProblem
from envcheck.core.facts.loading import EntryPoint
from envcheck.core.facts.one_process import OneProcess
from envcheck.core.facts.python import Python
from envcheck.core.facts.reach import Reach
from envcheck.core.facts.rehearsal import Rehearsal
from envcheck.core.filesystem import Unreadable
from envcheck.core.formats.elf import ElfError
from envcheck.core.formats.metadata import Claims
from envcheck.core.frameworks.registry import PROBE_ENV, STANDS_FOR
from envcheck.core.loader.diagnosis import LoadErrorAnalyzer
from envcheck.core.loader.inventory import Inventory
from envcheck.core.loader.simulation import LoadSimulation
from envcheck.core.python import interpreter, sys_path
from envcheck.core.python.clobbers import find_clobbers
from envcheck.core.python.entry_points import PythonEntryPoints
from envcheck.core.python.environment import PythonEnvironment
from envcheck.core.python.import_results import Answer, ImportResult
from envcheck.core.python.interpreter import Interpreter
from envcheck.core.python.interpreter_choice import choose_interpreter
from envcheck.core.python.job_imports import RealImports, run_imports
from envcheck.core.python.real_imports import run_import
from envcheck.core.python.startup import find_start_problem
from envcheck.core.python.statement_problems import (
    find_statement_problems,
    without_rehearsed_doubts,
)
from envcheck.core.python.sys_path import SysPath
from envcheck.core.python.tls_overflows import find_tls_overflows
from envcheck.core.reach.packages import PackageReach
from envcheck.core.rehearsal.collector import Rehearser

# Given the modules that are about to be imported, it returns work that goes on meanwhile.
WorkDuringImports = Callable[[PythonEnvironment, Container[str]], ContextManager[None]]


@dataclass(frozen=True)
class LocatedPython:
    """An interpreter that exists, before its packages are read."""

    python: Interpreter
    path: SysPath
    startup: ImportResult | None  # of the real interpreter, with nothing imported

    @property
    def was_seen_to_start(self) -> bool:
        return self.startup is not None and self.startup.probe.result == "ok"


@dataclass(frozen=True)
class PythonStack:
    """All that was learned of one interpreter, or of there being none."""

    simulation: LoadSimulation  # the interpreter's; without one, the bare system's
    analyzer: LoadErrorAnalyzer
    entries: list[EntryPoint]
    python: Python | None = None
    version_evidence: str = ""  # of its version
    claims: Claims = field(default_factory=dict)
    # Versions that libraries gave, by path
    library_versions: dict[str, str] = field(default_factory=dict)
    environment: PythonEnvironment | None = None
    reach: Reach = field(default_factory=Reach)
    statement_problems: tuple[StartProblem, ...] = ()
    rehearsal: Rehearsal | None = None
    package_reach: PackageReach | None = None


def locate(context: TargetContext) -> LocatedPython | None:
    """Describe the job's interpreter. Return None if there is none, or it cannot be read."""
    with context.gap_on_error("python"):
        choice = choose_interpreter(context)
        if choice is not None:
            return locate_at(context, choice.path, choice.chosen_by)
    return None


def locate_at(context: TargetContext, program: str, chosen_by: str) -> LocatedPython | None:
    """Describe one interpreter. If it can be started, what it reports overrules the prediction."""
    with context.gap_on_error("python"):
        if not context.tree.is_file(program):
            return None

        startup = None
        reported: Answer = {}
        if context.plan.executes:
            startup = run_import(context, program, modules=())
            reported = startup.interpreter_state

        is_wrapper = reported.get("executable") and context.binaries.get(program) is None
        if is_wrapper:
            program = reported["executable"]
            _adopt_wrapper_variables(context, reported["env"])

        python = interpreter.describe(context, program, chosen_by)
        path = sys_path.predict(context, python)
        if reported:
            python = python._replace(suffixes=tuple(reported["suffixes"]))
            path = path._replace(has_workdir="" in reported["path"])
            entries = [entry for entry in reported["path"] if entry]
            path = sys_path.with_entries(context, path, entries)

        return LocatedPython(python, path, startup)
    return None


def add_to_inventory(inventory: Inventory, located: LocatedPython) -> None:
    """Add an interpreter's own directories to the inventory."""
    prefix = located.python.venv or located.python.prefix
    inventory.add(prefix + "/lib", deep=False)

    for directory in located.path.directories:
        inventory.add(directory)


def examine_without_python(context: TargetContext, analyzer: LoadErrorAnalyzer) -> PythonStack:
    """Return the stack of a target with no interpreter. What the job names is listed as absent."""
    reasons = (f"{gap.subject}: {gap.reason}" for gap in context.gaps if gap.topic == "python")
    unknown = next(reasons, "")

    program = context.plan.python
    if not program and not unknown:
        choice = choose_interpreter(context)
        if choice is not None:
            program = choice.path

    entries = []
    if program:
        entries.append(EntryPoint(name=program, kind="interpreter", origin="core", unknown=unknown))

    for name in context.plan.imports:
        module = STANDS_FOR.get(name, name)
        entries.append(EntryPoint(name=module, kind="import", origin="declared", unknown=unknown))

    process = LoadSimulation(context, analyzer, program=None)
    return PythonStack(simulation=process, analyzer=analyzer, entries=entries)


def examine(
    context: TargetContext,
    inventory: Inventory,
    packages: Packages,
    analyzer: LoadErrorAnalyzer,
    located: LocatedPython,
    beside_imports: WorkDuringImports | None = None,
) -> PythonStack:
    """Read an interpreter's packages and simulate their imports. From tier exec, run those too."""
    analyzer.set_job_sys_path(located.path.directories)
    context.progress("reading Python packages")
    environment = PythonEnvironment(
        context, inventory=inventory, packages=packages, python=located.python, path=located.path
    )

    process = LoadSimulation(context, analyzer, located.python.binary)
    interpreter_entry = _check_interpreter(context, located, process)

    entry_points = PythonEntryPoints(environment, process)
    planned = entry_points.plan_real_imports() if located.was_seen_to_start else {}
    job = entry_points.job_process
    real = RealImports(results={}, one_process=OneProcess(job.shared_imports))

    rehearser = Rehearser(environment, entry_points)
    if beside_imports:  # it is the job's own interpreter
        rehearser.start(planned)

    statement_problems: tuple[StartProblem, ...] = ()
    with beside_imports(environment, planned) if beside_imports else contextlib.nullcontext():
        if located.was_seen_to_start:
            real = run_imports(context, located.python.path, planned, job)
            statement_problems = find_statement_problems(environment, real.results)

    entries = [process.finish_entry(interpreter_entry), *entry_points.simulate(real.results)]
    version, evidence = _read_version(context, located)
    python = replace(
        _make_facts(environment, version),
        one_process=real.one_process,
        tls_overflows=find_tls_overflows(context, process, entries, job),
    )

    rehearsal = rehearser.finish(entries)

    library_versions = {}
    for result in real.results.values():
        library_versions.update(result.versions)

    return PythonStack(
        simulation=process,
        analyzer=analyzer,
        entries=entries,
        python=python,
        version_evidence=evidence,
        claims=environment.distributions.claims,
        library_versions=library_versions,
        environment=environment,
        reach=entry_points.describe_reach(),
        statement_problems=without_rehearsed_doubts(context, statement_problems, rehearsal),
        rehearsal=rehearsal,
        package_reach=entry_points.selection.reach,
    )


def _adopt_wrapper_variables(context: TargetContext, variables: dict[str, str]) -> None:
    """Take over what a wrapper script sets, since the job has that too."""
    for name, value in variables.items():
        if name not in PROBE_ENV:
            context.env[name] = value


def _check_interpreter(
    context: TargetContext, located: LocatedPython, process: LoadSimulation
) -> EntryPoint:
    """Return the interpreter's own entry point, and bring its problems in `process` up to date."""
    entry = EntryPoint(
        name="python",
        kind="interpreter",
        origin="core",
        path=located.python.path,
        probe=located.startup.probe if located.startup else None,
    )

    if located.was_seen_to_start:
        process.problems[:] = [problem for problem in process.problems if problem.lazy]
        return entry

    unknown = _check_start_from_files(context, located.python, process)
    return replace(entry, unknown=unknown)


def _check_start_from_files(
    context: TargetContext, python: Interpreter, process: LoadSimulation
) -> str:
    """Record what keeps an interpreter from starting. Return the reason if that cannot be told."""
    try:
        problem = find_start_problem(context, python)
    except (ElfError, Unreadable) as error:
        return str(error)

    if problem is not None:
        if all(known.lazy for known in process.problems):  # the loader's problems come first
            process.record_problems(problem)
        return ""

    if python.binary is None:
        return f"{python.path} is a wrapper, not a 64-bit program"
    if python.stdlib is None:
        return f"no standard library was found under {python.prefix}"
    return ""


def _read_version(context: TargetContext, located: LocatedPython) -> tuple[str | None, str]:
    """Return the interpreter's version, and the evidence for it."""
    if located.startup is not None:
        reported = located.startup.interpreter_state.get("version")
        if reported:
            return reported, "sys.version"

    return interpreter.read_full_version(context, located.python)


def _make_facts(environment: PythonEnvironment, version: str | None) -> Python:
    python = environment.python
    return Python(
        path=python.path,
        version=version,
        chosen_by=python.chosen_by,
        stdlib=python.stdlib,
        sys_path=environment.directories,
        distributions=tuple(environment.distributions.installed),
        clobbers=find_clobbers(environment.context, environment.distributions.claims),
        builds=tuple(environment.builds.values()),
    )
