"""MPI libraries and launchers, and the UCX and hwloc beneath them. MPI is never initialised."""

from __future__ import annotations

from dataclasses import replace

from envcheck.core.facts.components import Installation
from envcheck.core.facts.mpi import Launcher, Mpi, MpiLibrary
from envcheck.core.subjects.context import Scene
from envcheck.core.subjects.mpi import mpich, openmpi
from envcheck.core.subjects.mpi.hwloc import find_hwloc
from envcheck.core.subjects.mpi.identity import find_libraries, identify
from envcheck.core.subjects.mpi.launchers import add_launchers_folders, find_launchers
from envcheck.core.subjects.mpi.loaded import Loaded, loaded_by
from envcheck.core.subjects.mpi.ucx import Ucxs

MAX_IDLE = 4  # a node may hold dozens of MPIs that nothing points to


def collect_mpi(scene: Scene) -> Mpi:
    add_launchers_folders(scene)
    libraries = []
    for binary in find_libraries(scene):
        with scene.survey.looking("mpi", binary.path):
            libraries.append(identify(scene, binary))
    launchers = find_launchers(scene, libraries)
    ucxs = Ucxs(scene)
    likely = [each for each in libraries if loaded_by(scene, each.path) or _is_default(each, launchers)]
    for library in likely or libraries[:MAX_IDLE]:
        with scene.survey.looking("mpi", library.path):
            libraries[libraries.index(library)] = _examine(scene, library, ucxs)
    for library in libraries:
        _install(scene, library, _is_default(library, launchers))
    return Mpi(tuple(libraries), launchers, ucxs.all(), find_hwloc(scene), "SLURM_STEP_ID" in scene.survey.env)


def _is_default(library: MpiLibrary, launchers: tuple[Launcher, ...]) -> bool:
    return library.default or any((each.prefix, each.family) == (library.prefix, library.family) for each in launchers)


def _examine(scene: Scene, library: MpiLibrary, ucxs: Ucxs) -> MpiLibrary:
    binary = scene.survey.binaries.load(library.path)
    if scene.survey.plan.executes:
        library = identify(scene, binary, ask=True)
    examine = {"openmpi": openmpi.examine, "mpich": mpich.examine}.get(library.family)
    if examine is None:
        return library
    gpu, ucx = examine(scene, library, Loaded(scene, binary), ucxs)
    return replace(library, gpu=gpu, ucx=ucx.path if ucx else "")


def _install(scene: Scene, library: MpiLibrary, default: bool) -> None:
    soname = scene.survey.binaries.load(library.path).elf.soname or ""
    copy = Installation(
        library.path, library.version, library.evidence, soname, loaded_by(scene, library.path), default
    )
    for name in filter(None, ("mpi", library.implementation)):
        scene.installations.setdefault(name, []).append(copy)
