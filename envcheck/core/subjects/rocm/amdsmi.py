"""The amdsmi binding, checked against the library that it loads in each process that imports it.

The binding's wrapper is the generated module that opens the library and looks up its functions.
"""

from __future__ import annotations

import posixpath
from typing import Iterator, NamedTuple

from envcheck.core.context import TargetContext
from envcheck.core.facts.loading import EntryPoint, Problem
from envcheck.core.facts.rocm import SmiBinding, SmiLoad
from envcheck.core.filesystem import FileSystem, Unreadable, absolute_path
from envcheck.core.formats.elf import ElfError
from envcheck.core.formats.sonames import stem
from envcheck.core.frameworks.registry import BY_MODULE
from envcheck.core.loader.process import MappedFile
from envcheck.core.loader.simulation import LoadSimulation
from envcheck.core.python.environment import PythonEnvironment
from envcheck.core.redaction import redact
from envcheck.core.subjects.context import CollectorContext
from envcheck.core.subjects.rocm import amdsmi_source as sources

LIBRARY = "libamd_smi.so"


class _Importer(NamedTuple):
    """A module that imports amdsmi."""

    name: str
    simulation: LoadSimulation
    statement: sources.ReachableStatement | None = None  # its import, where that may be guarded
    # What it opens first when the wrapper asks for a file of the plain name
    redirects: tuple[str, ...] = ()

    def survives(self, *errors: str) -> bool:
        """Return whether it catches one of these exceptions around its import of amdsmi."""
        return self.statement is not None and self.statement.survives(*errors)


def read_binding(collector: CollectorContext) -> SmiBinding | None:
    """Return what happens when amdsmi is imported, or None if it is not installed."""
    environment = collector.python_environment
    if environment is None:
        return None

    wrapper = environment.importer.find("amdsmi.amdsmi_wrapper")
    if wrapper is None:
        return None
    if collector.default_simulation.unknown:
        return SmiBinding(wrapper.path, unknown=collector.default_simulation.unknown)

    context = environment.context
    try:
        source = context.tree.text(wrapper.path) or ""
        functions = sources.find_required_functions(source)
        candidates = _list_candidates(context, wrapper.path, source)

        loads = []
        for importer in _find_importers(collector, environment):
            loads.append(_simulate_import(context, importer, candidates, functions))
    except (sources.SourceError, ElfError, Unreadable) as error:
        return SmiBinding(wrapper.path, unknown=str(error))

    return SmiBinding(wrapper.path, binds=len(functions), loads=tuple(loads))


def _list_candidates(context: TargetContext, wrapper: str, source: str) -> list[str]:
    """Return the paths and names that the wrapper tries to open, in order."""
    directory = posixpath.dirname(context.tree.realpath(wrapper) or wrapper)
    soname = sources.find_soname(source) or LIBRARY
    order = sources.read_search_order(source)

    by_location = {
        "override": context.env.get("AMDSMI_LIB_OVERRIDE", ""),
        "bundled": directory + "/libamd_smi_python.so",
        "prefix": posixpath.normpath(f"{directory}/../../../lib/{soname}"),
        "home": _library_in_rocm_home(context),
        "search": soname if "bundled" in order else LIBRARY,
        "beside": f"{directory}/{LIBRARY}",
        "cwd": posixpath.join(context.launch.workdir, LIBRARY),
        "standard": f"{context.env.get('ROCM_PATH') or '/opt/rocm'}/lib/{LIBRARY}",
    }

    candidates = []
    for location in order:
        candidate = by_location.get(location, location)  # any other location is a path
        if candidate:
            candidates.append(candidate)
    return candidates


def _library_in_rocm_home(context: TargetContext) -> str:
    home = context.env.get("ROCM_HOME", context.env.get("ROCM_PATH"))
    if not home:
        return ""
    return posixpath.join(absolute_path(home, context.launch.workdir), "lib", LIBRARY)


def _find_importers(
    collector: CollectorContext, environment: PythonEnvironment
) -> Iterator[_Importer]:
    """Yield each entry point that imports amdsmi, and last a plain `import amdsmi`."""
    for entry in collector.entries:
        simulation = collector.simulation_of(entry)
        if entry.kind != "import" or entry.package == "amdsmi" or simulation is None:
            continue

        if entry.name in BY_MODULE and BY_MODULE[entry.name].amdsmi_sources:
            importer = _read_framework_import(environment, entry, simulation)
            if importer:
                yield importer
        elif "amdsmi" in environment.importer.follow_static_imports(entry.name).packages:
            yield _Importer(entry.name, simulation)

    yield _Importer("amdsmi", collector.default_simulation)


def _read_framework_import(
    environment: PythonEnvironment, entry: EntryPoint, simulation: LoadSimulation
) -> _Importer | None:
    """Return how a framework imports amdsmi, if it does.

    Its source is read, since releases differ in whether a CUDA build imports it, in what they
    catch, and in whether they redirect CDLL.
    """
    if not entry.path:
        return None

    build = environment.builds.get(entry.package)
    is_rocm_build = build is not None and build.accelerator == "rocm"

    for name in BY_MODULE[entry.name].amdsmi_sources:
        source = environment.tree.text(f"{posixpath.dirname(entry.path)}/{name}") or ""
        statement = sources.find_amdsmi_import(source)
        if statement and (is_rocm_build or not statement.conditional):
            redirects = _list_redirects(environment, source)
            return _Importer(entry.name, simulation, statement, redirects)

    return None


def _list_redirects(environment: PythonEnvironment, source: str) -> tuple[str, ...]:
    """Return what a framework's hook on CDLL tries, if its source has such a hook."""
    in_sdk_wheel = []
    if "_rocm_sdk_core" in source:
        sdk = environment.importer.find("_rocm_sdk_core")
        if sdk and sdk.directories:
            in_sdk_wheel = environment.tree.glob(sdk.directories[0], f"lib/{LIBRARY}*")

    if "amdsmi_cdll_hook" not in source:
        return ()

    redirects = (_library_in_rocm_home(environment.context), LIBRARY, *in_sdk_wheel)
    return tuple(filter(None, redirects))


def _simulate_import(
    context: TargetContext, importer: _Importer, candidates: list[str], functions: tuple[str, ...]
) -> SmiLoad:
    """Return which library the wrapper loads in an importer's process, and what that lacks."""
    with_redirects: list[str] = []
    for candidate in candidates:
        if posixpath.basename(candidate) == LIBRARY:
            with_redirects += importer.redirects
        with_redirects.append(candidate)

    failures = []
    for candidate in dict.fromkeys(with_redirects):
        attempt = importer.simulation.fork()
        attempt.open(candidate)

        library = attempt.process.by_name.get(candidate)
        if library is None or attempt.problems:
            reason = _describe_failure(candidate, attempt.problems)
            failures.append(redact(f"{candidate}: {reason}", context.env))
            continue

        return SmiLoad(
            importer=importer.name,
            library=library.library.copy,
            tried=tuple(failures),
            lacks=tuple(name for name in functions if not _has_symbol(library, name)),
            survives=importer.survives("AttributeError"),
            others=tuple(_find_other_builds(context.tree, library, attempt)),
        )

    # The wrapper prints the loader's error and goes on. It stops at its first look into the table
    # of libraries.
    survives = importer.survives("KeyError", "LookupError")
    return SmiLoad(importer.name, library=None, tried=tuple(failures), survives=survives)


def _has_symbol(library: MappedFile, name: str) -> bool:
    """Return whether dlsym finds a name. It goes on to the libraries that this one needs."""
    return any(mapped.binary.defines(name) for mapped in (library, *library.needs))


def _describe_failure(candidate: str, problems: list[Problem]) -> str:
    if not problems:
        return "not found"

    problem = problems[0]
    if problem.kind == "missing" and problem.name == candidate:
        return "not found"
    if problem.kind == "missing":
        return f"it needs {problem.name}, which is not found"
    if problem.lacks:
        return f"it needs {problem.lacks[0]}"
    return problem.detail or problem.kind


def _find_other_builds(
    tree: FileSystem, library: MappedFile, simulation: LoadSimulation
) -> Iterator[str]:
    """Yield the libraries in the process that have this one's name, and other contents.

    The library that wheels bundle has a name of its own, and is made to live beside another.
    """
    path = library.binary.path
    for mapped in simulation.process.mapped:
        other_path = mapped.binary.path
        if mapped is library or stem(other_path) != stem(path):
            continue
        if tree.read(other_path) != tree.read(path):
            yield other_path
