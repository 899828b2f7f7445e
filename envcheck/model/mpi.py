"""Which MPI a job uses, and how findings speak of it."""

import posixpath

from envcheck.core.components.table import BY_NAME
from envcheck.core.facts.loading import EntryPoint
from envcheck.core.facts.mpi import GpuSupport, Launcher, MpiLibrary, Plugin, Setting
from envcheck.core.facts.target import Facts
from envcheck.core.frameworks.registry import BY_PACKAGE
from envcheck.core.kinds import Stack
from envcheck.core.subjects.mpi.data import STACKS, launchers_among
from envcheck.matrix import Matrix
from envcheck.model.case import Case
from envcheck.model.wording import base, listed


def declared_launchers(case: Case) -> list[str]:
    return launchers_among(case.matrix.commands)


def launchers(case: Case) -> list[Launcher]:
    """Those that the matrix names, or else those on PATH."""
    names = declared_launchers(case) or ["mpirun", "mpiexec"]
    return (
        [each for each in case.facts.mpi.launchers if each.name in names] if case.facts.mpi else []
    )


def in_use(case: Case, idle: bool = True) -> list[MpiLibrary]:
    """Those that entry points load; else the launcher's; else what the default search finds; else, with `idle`, all."""
    libraries = case.facts.mpi.libraries if case.facts.mpi else ()
    entries = case.entry_points
    named = {
        each.copy.path for entry in entries if case.relies_on(entry) for each in entry.libraries
    }
    loaded = {each.copy.path for entry in entries for each in entry.libraries}
    started = {(launcher.prefix, launcher.family) for launcher in launchers(case)}
    choices = (
        [each for each in libraries if each.path in named],
        [each for each in libraries if each.path in loaded],
        [each for each in libraries if (each.prefix, each.family) in started],
        [each for each in libraries if each.default],
        list(libraries) if idle else [],
    )
    return next(filter(None, choices), [])


def calls_mpi(entry: EntryPoint) -> bool:
    """Of an entry point that loads MPI. PyTorch links it, and an extension may, whether or not a job uses it."""
    links_it_anyway = entry.package in BY_PACKAGE and BY_PACKAGE[entry.package].links_mpi_anyway
    return entry.kind != "extension" and not links_it_anyway


def stacks(case: Case) -> list[Stack]:
    """The matrix's accelerator, or else the frameworks', or else the hosts'. Empty if nothing tells."""
    builds = case.facts.python.builds if case.facts.python else ()
    choices = (
        {case.matrix.accelerator},
        {build.accelerator for build in builds},
        {host.stack for host in case.matrix.hosts.values()},
    )
    return next(
        filter(None, ([stack for stack in STACKS if stack in choice] for choice in choices)), []
    )


def is_required(case: Case, *components: str) -> bool:
    """Whether `component-version` already reports the absence of one of these."""
    return any(case.matrix.require.get(name) is not None for name in components)


def title(mpi: MpiLibrary | Launcher) -> str:
    if mpi.implementation:
        return f"{BY_NAME[mpi.implementation].title} {mpi.version or ''}".rstrip()
    return "an MPI of MPICH's ABI" if mpi.family == "mpich" else "an unknown MPI"


def spelled(setting: Setting) -> str:
    return (
        f"{setting.name} = {setting.value} in {setting.file}"
        if setting.file
        else f"{setting.name}={setting.value}"
    )


def removal(setting: Setting) -> str:
    return f"Remove {setting.name} from {setting.file}" if setting.file else f"Unset {setting.name}"


def why_not_loaded(plugin: Plugin) -> tuple[str, str]:
    """A clause and a fix, for a plugin that has problems."""
    missing = list(
        dict.fromkeys(problem.name for problem in plugin.problems if problem.kind == "missing")
    )
    first = plugin.problems[0]
    if missing:
        better = [copy.path for problem in plugin.problems for copy in problem.better]
        fix = (
            f"Add {posixpath.dirname(better[0])} to LD_LIBRARY_PATH."
            if better
            else f"Install {listed(missing)}."
        )
        return f"{base(plugin.path)} needs {listed(missing)}, which the loader does not find", fix
    provider = first.provider.path if first.provider else first.name or "the libraries beside it"
    if first.lacks:
        clause = f"{base(first.consumer)} needs {listed(first.lacks, total=first.lacks_count)} from {provider}"
    else:
        clause = f"{provider} is {first.kind}" + (f" ({first.detail})" if first.detail else "")
    return clause, f"Reinstall {plugin.path} together with the libraries that it was built against."


def states(support: GpuSupport) -> str:
    if support.seen:
        return "built, enabled, seen to work"
    if not support.built:
        return "not built" if support.built is False else "not known"
    if support.enabled:
        return f"built, enabled, {'not observed' if support.seen is None else 'seen to fail'}"
    return f"built, {'not enabled' if support.enabled is False else 'not known to be enabled'}"


def summary(facts: Facts) -> list[tuple[str, str, str]]:
    """Title, version and GPU support of each MPI in use, for the table of the stack."""
    rows = []
    for library in in_use(Case(facts, Matrix())):
        notes = [
            f"{STACKS[stack]}: {states(each)}"
            for stack, each in library.gpu.items()
            if each.built is not False
        ]
        note = "; ".join(notes) or ("not GPU-aware" if library.gpu else "")
        rows.append(
            (BY_NAME[library.implementation or "mpi"].title, library.version or "unknown", note)
        )
    return list(dict.fromkeys(rows))


def variables_among(*settings: Setting | None) -> list[str]:
    """Return the names of those settings that are variables, and not keys of a file."""
    return [setting.name for setting in settings if setting is not None and not setting.file]
