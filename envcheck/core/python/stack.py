"""The job's Python: what it is, what is installed for it, and what its entry points load."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, field, replace
from typing import Callable, Container, ContextManager

from envcheck.core.components.packages import Packages
from envcheck.core.context import TargetContext
from envcheck.core.facts.loading import EntryPoint
from envcheck.core.facts.python import Python
from envcheck.core.filesystem import Unreadable
from envcheck.core.formats.elf import ElfError
from envcheck.core.formats.metadata import Claims
from envcheck.core.frameworks.registry import PROBE_ENV, STANDS_FOR
from envcheck.core.loader.diagnosis import LoadErrorAnalyzer
from envcheck.core.loader.inventory import Inventory
from envcheck.core.loader.simulation import LoadSimulation
from envcheck.core.python import interpreter, sys_path
from envcheck.core.python.clobbers import find_clobbers
from envcheck.core.python.entry_points import Imports
from envcheck.core.python.environment import PythonEnvironment
from envcheck.core.python.interpreter import Interpreter
from envcheck.core.python.real_imports import ImportResult, run_import, run_imports
from envcheck.core.python.startup import find_start_problem
from envcheck.core.python.sys_path import SysPath

# Work that goes on while these modules are imported
BesideImports = Callable[[PythonEnvironment, Container[str]], ContextManager[None]]


@dataclass(frozen=True)
class Located:
    python: Interpreter
    path: SysPath
    startup: ImportResult | None  # of the real interpreter, with nothing imported


@dataclass(frozen=True)
class PythonStack:
    process: LoadSimulation  # the interpreter's; without one, the bare system's
    analyzer: LoadErrorAnalyzer
    entries: list[EntryPoint]
    python: Python | None = None
    evidence: str = ""  # of its version
    claims: Claims = field(default_factory=dict)
    answered: dict[str, str] = field(default_factory=dict)  # versions that loaded libraries told
    site: PythonEnvironment | None = None


def locate(context: TargetContext) -> Located | None:
    with context.looking("python"):
        chosen = interpreter.choose(context)
        return locate_at(context, *chosen) if chosen else None
    return None


def locate_at(context: TargetContext, program: str, chosen_by: str) -> Located | None:
    """Describe one interpreter. Where it can be started, what it says of itself overrules the prediction."""
    with context.looking("python"):
        if not context.tree.is_file(program):
            return None

        startup = run_import(context, program, ()) if context.plan.executes else None
        told = startup.startup if startup else {}
        wrapped = told.get("executable") and context.binaries.get(program) is None
        if wrapped:  # the job has what the wrapper sets
            context.env.update(
                {name: value for name, value in told["env"].items() if name not in PROBE_ENV}
            )

        python = interpreter.describe(
            context, told["executable"] if wrapped else program, chosen_by
        )
        path = sys_path.predict(context, python)
        if told:
            python = python._replace(suffixes=tuple(told["suffixes"]))
            path = path._replace(has_workdir="" in told["path"])
            path = sys_path.with_entries(context, path, [entry for entry in told["path"] if entry])
        return Located(python, path, startup)
    return None


def list_libraries(inventory: Inventory, located: Located) -> None:
    """Add an interpreter's own folders to the inventory."""
    inventory.add((located.python.venv or located.python.prefix) + "/lib", deep=False)
    for folder in located.path.folders:
        inventory.add(folder)


def without_python(context: TargetContext, analyzer: LoadErrorAnalyzer) -> PythonStack:
    unknown = next(
        (f"{gap.subject}: {gap.reason}" for gap in context.gaps if gap.topic == "python"), ""
    )
    entries = [
        EntryPoint(STANDS_FOR.get(name, name), "import", "declared", unknown=unknown)
        for name in context.plan.imports
    ]
    named = context.plan.python or (not unknown and (interpreter.choose(context) or ("",))[0])
    if named:
        entries.insert(0, EntryPoint(named, "interpreter", "core", unknown=unknown))
    return PythonStack(LoadSimulation(context, analyzer, None), analyzer, entries)


def examine(
    context: TargetContext,
    inventory: Inventory,
    packages: Packages,
    analyzer: LoadErrorAnalyzer,
    located: Located,
    beside_imports: BesideImports | None = None,
) -> PythonStack:
    """Read an interpreter's packages, and simulate their imports. From tier exec on, run those too."""
    python, startup = located.python, located.startup
    analyzer.own_folders = located.path.folders
    context.progress("reading Python packages")
    site = PythonEnvironment(context, inventory, packages, python, located.path)
    process = LoadSimulation(context, analyzer, python.binary)
    started = startup is not None and startup.probe.result == "ok"
    if started:
        process.problems[:] = [problem for problem in process.problems if problem.lazy]
    own = EntryPoint(
        "python", "interpreter", "core", python.path, probe=startup.probe if startup else None
    )
    if not started:
        own = _check_start(context, own, python, process)
    imports = Imports(site, process)
    wanted = imports.to_run() if started else {}
    with beside_imports(site, wanted) if beside_imports else contextlib.nullcontext():
        sightings = run_imports(context, python.path, wanted) if started else {}
    entries = [process.entry(own), *imports.replay(sightings)]
    told = startup.startup.get("version") if startup else None
    version, evidence = (told, "sys.version") if told else interpreter.full_version(context, python)
    facts = Python(
        path=python.path,
        version=version,
        chosen_by=python.chosen_by,
        stdlib=python.stdlib,
        sys_path=site.folders,
        distributions=tuple(site.distributions.found),
        clobbers=find_clobbers(context, site.distributions.claims),
        builds=tuple(site.builds.values()),
    )
    answered = {
        path: told for sighting in sightings.values() for path, told in sighting.versions.items()
    }
    return PythonStack(
        process, analyzer, entries, facts, evidence, site.distributions.claims, answered, site
    )


def _check_start(
    context: TargetContext, own: EntryPoint, python: Interpreter, process: LoadSimulation
) -> EntryPoint:
    """Judge an interpreter that was not seen to start from its files. A wrapper that runs cannot be judged."""
    try:
        problem = find_start_problem(context, python)
    except (ElfError, Unreadable) as error:
        return replace(own, unknown=str(error))

    if problem is not None:
        if all(known.lazy for known in process.problems):  # the loader's problems come first
            process.fail(problem)
        return own
    if python.binary is None:
        return replace(own, unknown=f"{python.path} is a wrapper, not a 64-bit program")
    if python.stdlib is None:
        return replace(own, unknown=f"no standard library was found under {python.prefix}")
    return own
