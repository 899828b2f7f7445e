"""What importing each framework loads, in order. Most are rows of a table; two decide as they go."""

from __future__ import annotations

import posixpath
import re
from fnmatch import fnmatchcase
from typing import Callable

from envcheck.core.collect.replay import Replay
from envcheck.core.collect.site import Site
from envcheck.core.facts import Build, Problem
from envcheck.core.formats.metadata import literals
from envcheck.core.knowledge.frameworks import CUDA_SONAMES, CUPY_FINDS_WHEELS, OPENS_IF_THERE, Framework
from envcheck.core.loader import Mapped
from envcheck.core.sonames import stem
from envcheck.core.version import numbers

_WHEEL_PRELOAD = re.compile(r"""["'](\w+)["']\s*[,:]\s*["'](lib[\w-]+\.so\.\*\[0-9\])["']""")
_TOOLKITS = ("CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH")


def replay_import(site: Site, replay: Replay, framework: Framework, folder: str) -> None:
    prepare = _PREPARE.get(framework.module)
    if prepare:
        prepare(site, replay, folder)
    for pattern in framework.loads:
        for path in _own_files(site, replay, folder, pattern, required=pattern == framework.only_with):
            site.open_for_import(replay, path, framework.module)


def replay_first_use(site: Site, replay: Replay, framework: Framework, folder: str) -> None:
    """What it opens once it turns to the GPU, which no import on a machine without one shows."""
    prefers_wheels = framework.prefers_wheels and not _only_searches(site, framework, folder)
    if prefers_wheels or framework.preload_call:
        replay.process.rescue = lambda name: site.wheel_library(name) or _in_toolkit(site, name, framework)
    needed = [path for pattern in framework.needs for path in _own_files(site, replay, folder, pattern, late=True)]
    for pattern in framework.shares if needed else ():
        known = len(replay.problems)
        for path in _own_files(site, replay, folder, pattern, late=True):
            replay.open_own(path, share=True, late=True)
        if len(replay.problems) > known:  # the rest would only lack its symbols
            replay.process.rescue = None
            return
    for path in needed:
        replay.open_own(path, late=True)
    build = site.builds.get(framework.package)
    opener = _opener(site, replay, framework, folder) if build and build.opens else None
    for name in (*build.opens, *_optional(build)) if build else ():
        wheel = site.wheel_library(name) if prefers_wheels and name not in replay.process.by_name else None
        if wheel or (build and name in build.opens) or replay.finds(name, opener):
            replay.open(wheel or name, caller=opener, via="package" if wheel else None, late=True, by=folder)
    replay.process.rescue = None


def _optional(build: Build) -> list[str]:
    known = CUDA_SONAMES.get((*numbers(build.accelerator_version), 0)[0], {}) if build.accelerator == "cuda" else {}
    return [f"lib{name}.so.{known[name]}" for name in OPENS_IF_THERE.get(build.framework, ()) if name in known]


def _only_searches(site: Site, framework: Framework, folder: str) -> bool:
    """An older CuPy asks the loader alone, and so gets NVIDIA's wheels only if another framework has opened them."""
    others = (build for name, build in site.builds.items() if name != "cupy")
    if framework.module != "cupy" or any(build.accelerator == "cuda" for build in others):
        return False
    release = numbers(str(literals(site.tree.text(folder + "/_version.py") or "").get("__version__", "")))
    return () < release < CUPY_FINDS_WHEELS


def _own_files(
    site: Site, replay: Replay, folder: str, pattern: str, required: bool = False, late: bool = False
) -> list[str]:
    """Builds differ in which files they have, so one is missing only if it was installed, or is the point."""
    paths = site.tree.glob(folder, pattern)
    paths = _usable_builds(site, paths)
    recorded = [path for path in site.distributions.claims if fnmatchcase(path, f"{folder}/{pattern}")]
    if not paths and (recorded or required):
        detail = "installed" if recorded else "unbuilt"
        replay.fail(Problem("missing", folder, (*recorded, f"{folder}/{pattern}")[0], lazy=late, detail=detail))
    return paths


def _usable_builds(site: Site, paths: list[str]) -> list[str]:
    """Return the files that this interpreter would take. If there is none, one of the others stands for all."""
    importer = site.importer
    usable = [path for path in paths if not importer.misfit(path) and not importer.prefers_another_build(path)]
    return usable or paths[:1]


def _opener(site: Site, replay: Replay, framework: Framework, folder: str) -> Mapped | None:
    for path in site.tree.glob(folder, framework.opener)[-1:] if framework.opener else ():
        replay.open_own(posixpath.normpath(path), late=True)
        return next((mapped for mapped in replay.process.mapped if mapped.binary.path == replay.files[-1]), None)
    return None


def _in_toolkit(site: Site, name: str, framework: Framework) -> str | None:
    """CuPy asks cuda-pathfinder, which goes on to the toolkit's own folder."""
    homes = filter(None, map(site.survey.env.get, _TOOLKITS)) if framework.module == "cupy" else ()
    return next((path for home in homes for path in site.tree.glob(home, f"lib*/{name}")), None)


def _torch(site: Site, replay: Replay, folder: str) -> None:
    """`_load_global_deps`. Which wheels it opens by path differs by release, so its source is read for them."""
    global_deps = folder + "/lib/libtorch_global_deps.so"
    if not site.tree.is_file(global_deps):
        return
    source = site.tree.text(folder + "/__init__.py") or ""
    on_success = re.search(r"/proc/self/maps(.*?)except", source, re.S)
    afterwards = on_success.group(1) if on_success else ""
    every = _WHEEL_PRELOAD.findall(source.replace(afterwards, "") if afterwards else source)
    if not replay.would_load(global_deps):
        _preload(site, replay, every)
    replay.open_own(global_deps, share=True)
    runtime = next((m.binary.path for m in replay.process.mapped if stem(m.binary.path) == "libcudart"), "")
    wanted = re.search(r'"([^"\n]+)" not in _maps', afterwards)
    if runtime and wanted and wanted.group(1) in runtime:
        _preload(site, replay, _WHEEL_PRELOAD.findall(afterwards) or every)


def _preload(site: Site, replay: Replay, wheels: list[tuple[str, str]]) -> None:
    build = site.builds.get("torch")
    major = numbers(build.accelerator_version)[:1] if build else ()
    for folder, pattern in wheels:
        path = site.wheel_library(pattern, (folder, *(f"cu{number}" for number in major)))
        if path and (site.tree.real(path) in replay.seen if replay.seen is not None else replay.would_load(path)):
            replay.open(path, via="package")


def _mpi4py(site: Site, replay: Replay, folder: str) -> None:
    """`_mpiabi.py`. A wheel holds one extension for each kind of MPI, and opens libmpi to learn which."""
    plain = site.importer.find("mpi4py.MPI")
    builds = _usable_builds(site, site.tree.glob(folder, "MPI.*.*.so"))
    variants = {path.rpartition("/MPI.")[2].partition(".")[0]: path for path in builds}
    if plain is not None or not variants:
        for path in [plain.path] if plain and plain.is_extension else []:
            site.open_for_import(replay, path, "mpi4py.MPI")
        return
    chosen = re.sub("[ _-]", "", site.survey.env.get("MPI4PY_MPIABI", "")).lower().replace("impi", "mpich")
    chosen = chosen or _mpi_family(site, replay, folder)
    if chosen in variants:
        site.open_own(replay, variants[chosen])
    elif chosen:
        replay.fail(Problem("missing", folder, f"{folder}/MPI.{chosen}.so", detail="unbuilt"))


def _mpi_family(site: Site, replay: Replay, folder: str) -> str:
    names = ("libmpi.so", "libmpi.so.12", "libmpi.so.40")
    prefixes = filter(None, (site.python.venv, site.python.prefix))
    asked = site.survey.env.get("MPI4PY_LIBMPI")
    places = asked.split(":") if asked else [*(f"{prefix}/lib" for prefix in prefixes if prefix != "/usr"), ""]
    candidates = [
        path
        for place in places
        for path in (
            [posixpath.join(place, name) for name in names] if not place or site.tree.is_folder(place) else [place]
        )
    ]
    loaded = [mapped for mapped in replay.process.global_scope if mapped.binary.defines("MPI_Get_version")]
    if not loaded:
        # If none loads, the one to explain is one that is there.
        present = (name for name in candidates if replay.finds(name))
        path = next(filter(replay.would_load, candidates), None) or next(present, asked or "libmpi.so")
        replay.open(path, via="package" if "/" in path else None, by=folder)
        loaded = [replay.process.by_name[path]] if path in replay.process.by_name else []
    return next(("openmpi" if mapped.binary.defines("ompi_mpi_comm_self") else "mpich" for mapped in loaded), "")


_PREPARE: dict[str, Callable[[Site, Replay, str], None]] = {"torch": _torch, "mpi4py.MPI": _mpi4py}
