"""The amdsmi binding, against the library that it loads in each process that imports it."""

from __future__ import annotations

import posixpath
from typing import Iterator, NamedTuple

from envcheck.core.facts.loading import EntryPoint, Problem
from envcheck.core.facts.rocm import SmiBinding, SmiLoad
from envcheck.core.filesystem import Unreadable, absolute
from envcheck.core.formats.elf import ElfError
from envcheck.core.formats.sonames import stem
from envcheck.core.frameworks.registry import BY_MODULE
from envcheck.core.loader.process import Mapped
from envcheck.core.loader.simulation import LoadSimulation
from envcheck.core.python.environment import PythonEnvironment
from envcheck.core.redaction import redact
from envcheck.core.subjects.context import CollectorContext
from envcheck.core.subjects.rocm import sources

LIBRARY = "libamd_smi.so"


class _Importer(NamedTuple):
    name: str
    replay: LoadSimulation
    step: sources.Step | None = None  # its import statement, where that may be guarded
    redirects: tuple[
        str, ...
    ] = ()  # what it opens when the wrapper asks for a file of the plain name


def read_binding(collector: CollectorContext) -> SmiBinding | None:
    module = collector.site.importer.find("amdsmi.amdsmi_wrapper") if collector.site else None
    if collector.site is None or module is None:
        return None
    if collector.default.unknown:
        return SmiBinding(module.path, unknown=collector.default.unknown)
    try:
        source = collector.context.tree.text(module.path) or ""
        names = sources.bound_names(source)
        candidates = list(_candidates(collector.site, module.path, source))
        loads = [
            _load(collector.site, importer, candidates, names)
            for importer in _importers(collector, collector.site)
        ]
    except (sources.SourceError, ElfError, Unreadable) as error:
        return SmiBinding(module.path, unknown=str(error))
    return SmiBinding(module.path, len(names), tuple(loads))


def _candidates(site: PythonEnvironment, wrapper: str, source: str) -> Iterator[str]:
    env = site.context.env
    folder = posixpath.dirname(site.tree.real(wrapper) or wrapper)
    soname = sources.versioned_name(source) or LIBRARY
    order = sources.search_order(source)
    places = {
        "override": env.get("AMDSMI_LIB_OVERRIDE", ""),
        "bundled": folder + "/libamd_smi_python.so",
        "prefix": posixpath.normpath(f"{folder}/../../../lib/{soname}"),
        "home": _in_home(site),
        "search": soname if "bundled" in order else LIBRARY,
        "beside": f"{folder}/{LIBRARY}",
        "cwd": posixpath.join(site.context.launch.workdir, LIBRARY),
        "standard": f"{env.get('ROCM_PATH') or '/opt/rocm'}/lib/{LIBRARY}",
    }
    return filter(None, (places.get(place, place) for place in order))


def _in_home(site: PythonEnvironment) -> str:
    home = site.context.env.get("ROCM_HOME", site.context.env.get("ROCM_PATH"))
    return (
        posixpath.join(absolute(home, site.context.launch.workdir), "lib", LIBRARY) if home else ""
    )


def _importers(collector: CollectorContext, site: PythonEnvironment) -> Iterator[_Importer]:
    for entry in collector.entries:
        replay = collector.replay(entry)
        if entry.kind != "import" or entry.package == "amdsmi" or replay is None:
            continue
        if entry.name in BY_MODULE and BY_MODULE[entry.name].amdsmi_sources:
            yield from _in_framework(site, entry, replay)
        elif "amdsmi" in site.importer.eager(entry.name).packages:
            yield _Importer(entry.name, replay)
    yield _Importer("amdsmi", collector.default)


def _in_framework(
    site: PythonEnvironment, entry: EntryPoint, replay: LoadSimulation
) -> Iterator[_Importer]:
    """Releases differ in whether a CUDA build imports it, in what they catch, and in whether they redirect CDLL."""
    build = site.builds.get(entry.package)
    for name in BY_MODULE[entry.name].amdsmi_sources if entry.path else ():
        source = site.tree.text(f"{posixpath.dirname(entry.path or '')}/{name}") or ""
        step = sources.import_of_amdsmi(source)
        if step and (not step.conditional or (build and build.accelerator == "rocm")):
            wheels = site.importer.find("_rocm_sdk_core") if "_rocm_sdk_core" in source else None
            last = (
                site.tree.glob(wheels.folders[0], f"lib/{LIBRARY}*")
                if wheels and wheels.folders
                else []
            )
            redirects = (_in_home(site), LIBRARY, *last) if "amdsmi_cdll_hook" in source else ()
            yield _Importer(entry.name, replay, step, tuple(filter(None, redirects)))
            return


def _load(
    site: PythonEnvironment, importer: _Importer, candidates: list[str], names: tuple[str, ...]
) -> SmiLoad:
    tried = []
    redirected = [
        each
        for path in candidates
        for each in (*importer.redirects * (posixpath.basename(path) == LIBRARY), path)
    ]
    for candidate in dict.fromkeys(redirected):
        attempt = importer.replay.fork()
        attempt.open(candidate)
        mapped = attempt.process.by_name.get(candidate)
        if mapped is None or attempt.problems:
            tried.append(
                redact(f"{candidate}: {_why(candidate, attempt.problems)}", site.context.env)
            )
            continue
        scope = [mapped, *mapped.needs]  # dlsym goes on to what a library needs
        lacks = tuple(
            name for name in names if not any(each.binary.defines(name) for each in scope)
        )
        survives = importer.step is not None and importer.step.survives("AttributeError")
        others = tuple(_other_builds(site, mapped, attempt))
        return SmiLoad(importer.name, mapped.library.copy, tuple(tried), lacks, survives, others)
    # The wrapper prints the loader's error and goes on, to stop at its first look into the table of libraries.
    survives = importer.step is not None and importer.step.survives("KeyError", "LookupError")
    return SmiLoad(importer.name, None, tuple(tried), survives=survives)


def _why(candidate: str, problems: list[Problem]) -> str:
    if not problems or (problems[0].kind == "missing" and problems[0].name == candidate):
        return "not found"
    problem = problems[0]
    if problem.kind == "missing":
        return f"it needs {problem.name}, which is not found"
    return f"it needs {problem.lacks[0]}" if problem.lacks else problem.detail or problem.kind


def _other_builds(
    site: PythonEnvironment, library: Mapped, replay: LoadSimulation
) -> Iterator[str]:
    """The library that wheels bundle has a name of its own, and is made to live beside another."""
    own = library.binary.path
    for path in (mapped.binary.path for mapped in replay.process.mapped if mapped is not library):
        if stem(path) == stem(own) and site.tree.read(path) != site.tree.read(own):
            yield path
