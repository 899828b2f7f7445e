"""The job's Python: what it is, what is installed for it, and what its entry points load."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from envcheck.core.collect import interpreter, sys_path
from envcheck.core.collect.clobbers import Claims, find_clobbers
from envcheck.core.collect.collectives.frameworks import head_start
from envcheck.core.collect.entry_points import Imports
from envcheck.core.collect.imports import Sighting, run_import, run_imports
from envcheck.core.collect.interpreter import Interpreter
from envcheck.core.collect.inventory import Inventory
from envcheck.core.collect.packages import Packages
from envcheck.core.collect.problems import Explainer
from envcheck.core.collect.replay import Replay
from envcheck.core.collect.site import Site
from envcheck.core.collect.survey import Survey
from envcheck.core.collect.sys_path import SysPath
from envcheck.core.facts import Copy, EntryPoint, Problem, Python
from envcheck.core.formats.elf import ElfError
from envcheck.core.knowledge.frameworks import FRAMEWORKS, PROBE_ENV, STANDS_FOR
from envcheck.core.sonames import stem
from envcheck.core.tree import Unreadable


@dataclass(frozen=True)
class Located:
    python: Interpreter
    path: SysPath
    startup: Sighting | None  # of the real interpreter, with nothing imported


@dataclass(frozen=True)
class PythonStack:
    process: Replay  # the interpreter's; without one, the bare system's
    entries: list[EntryPoint]
    python: Python | None = None
    evidence: str = ""  # of its version
    claims: Claims = field(default_factory=dict)
    answered: dict[str, str] = field(default_factory=dict)  # versions that loaded libraries told
    site: Site | None = None


def locate(survey: Survey) -> Located | None:
    with survey.looking("python"):
        chosen = interpreter.choose(survey)
        if chosen is None or not survey.tree.is_file(chosen[0]):
            return None
        startup = run_import(survey, chosen[0], ()) if survey.plan.executes else None
        told = startup.startup if startup else {}
        wrapped = told.get("executable") and survey.binaries.get(chosen[0]) is None
        if wrapped:  # the job has what the wrapper sets
            survey.env.update({name: value for name, value in told["env"].items() if name not in PROBE_ENV})
        python = interpreter.describe(survey, told["executable"] if wrapped else chosen[0], chosen[1])
        path = sys_path.predict(survey, python)
        if told:
            path = sys_path.with_entries(survey, path, [entry for entry in told["path"] if entry])
        return Located(python, path, startup)
    return None


def without_python(survey: Survey, explainer: Explainer) -> PythonStack:
    unknown = next((f"{gap.subject}: {gap.reason}" for gap in survey.gaps if gap.topic == "python"), "")
    entries = [
        EntryPoint(STANDS_FOR.get(name, name), "import", "declared", unknown=unknown) for name in survey.plan.imports
    ]
    named = survey.plan.python or (not unknown and (interpreter.choose(survey) or ("",))[0])
    if named:
        entries.insert(0, EntryPoint(named, "interpreter", "core", unknown=unknown))
    return PythonStack(Replay(survey, explainer, None), entries)


def examine(
    survey: Survey, inventory: Inventory, packages: Packages, explainer: Explainer, located: Located
) -> PythonStack:
    python, startup = located.python, located.startup
    explainer.own_folders = located.path.folders
    survey.progress("reading Python packages")
    site = Site(survey, inventory, packages, python, located.path)
    process = Replay(survey, explainer, python.binary)
    started = startup is not None and startup.probe.result == "ok"
    if started:
        process.problems[:] = [problem for problem in process.problems if problem.lazy]
    own = EntryPoint("python", "interpreter", "core", python.path, probe=startup.probe if startup else None)
    if python.binary is None:
        own = _without_program(survey, own, python.path, process)
    imports = Imports(site, process)
    wanted = imports.to_run() if started else {}
    with head_start(site, wanted):
        sightings = run_imports(survey, python.path, wanted) if started else {}
    entries = [process.entry(own), *imports.replay(sightings)]
    if python.stdlib is None and not started and python.binary is not None:
        entries[0] = replace(entries[0], unknown=f"no standard library was found under {python.prefix}")
    core = [
        m.binary
        for m in process.process.mapped
        if m.binary is python.binary or stem(m.binary.path).startswith("libpython")
    ]
    told = startup.startup.get("version") if startup else None
    version, evidence = (told, "sys.version") if told else interpreter.full_version(survey, python, core)
    facts = Python(
        path=python.path,
        version=version,
        chosen_by=python.chosen_by,
        stdlib=python.stdlib,
        sys_path=site.folders,
        distributions=tuple(site.distributions.found),
        clobbers=find_clobbers(survey, site.distributions.claims),
        builds=tuple(site.builds.values()),
    )
    answered = {path: told for sighting in sightings.values() for path, told in sighting.versions.items()}
    return PythonStack(process, entries, facts, evidence, site.distributions.claims, answered, site)


def _without_program(survey: Survey, own: EntryPoint, path: str, process: Replay) -> EntryPoint:
    """A wrapper cannot be judged from its files. A program that was cut short can."""
    try:
        survey.binaries.load(path)
    except Unreadable as error:
        return replace(own, unknown=str(error))
    except ElfError as error:
        if str(error) in ("file too short", "the file is cut short") and not survey.shebang(path):
            process.fail(Problem("invalid", path, path, Copy(path, "path"), detail=str(error)))
            return own
    return replace(own, unknown=f"{path} is a wrapper, not a 64-bit program")


def note_frameworks_elsewhere(survey: Survey, inventory: Inventory, stack: PythonStack) -> None:
    """If the job's Python has no framework and another has, the wrong one was probably checked."""
    if any(entry.kind == "import" and entry.path for entry in stack.entries):
        return
    own = stack.python.sys_path if stack.python else ()
    for site in (site for site in inventory.sites if site not in own):
        with survey.looking("versions"):
            found = [f.package for f in FRAMEWORKS if survey.tree.is_file(f"{site}/{f.package}/__init__.py")]
            if found:
                survey.miss("frameworks", site, ", ".join(dict.fromkeys(found)))
