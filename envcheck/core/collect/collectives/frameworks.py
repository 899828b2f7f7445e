"""torch.distributed and Horovod, in the job's own Python."""

from __future__ import annotations

import contextlib
import posixpath
from concurrent.futures import ThreadPoolExecutor
from typing import Container, Iterator

from envcheck.core.collect.collectives.mpi import obstacle
from envcheck.core.collect.collectives.running import Job, loads, perform, skipped
from envcheck.core.collect.kernels.frameworks import may_run
from envcheck.core.collect.scene import Scene
from envcheck.core.collect.site import Site
from envcheck.core.facts import EntryPoint
from envcheck.core.facts.collectives import Run
from envcheck.core.facts.mpi import Launcher, Mpi
from envcheck.core.kinds import Stack
from envcheck.core.sonames import stem

ON_THE_CPU = ("gloo", 2)  # the backend and the ranks
_TORCH_LIBRARIES = {"cuda": "libtorch_cuda", "rocm": "libtorch_hip"}


def torch(scene: Scene, backend: str, ranks: int, stack: Stack | None = None) -> Iterator[Job]:
    entry = _imported(scene, "torch")
    if entry is None or scene.site is None:
        return
    stems = [stem(each.copy.path) for each in entry.libraries]
    if stack and (not may_run(entry) or not any(name.startswith(_TORCH_LIBRARIES[stack]) for name in stems)):
        return
    yield _torch_job(scene.site, backend, ranks, on_gpu=bool(stack))


@contextlib.contextmanager
def head_start(site: Site, modules: Container[str]) -> Iterator[None]:
    """Tries torch's all-reduce while `modules` are imported, since its ranks spend their time on the import too.

    These ranks are forked, to share that import. A job's are not, so only a success counts.
    """
    job = _torch_job(site, *ON_THE_CPU) if "torch" in modules else None
    if job is None or job.task is None:
        yield
        return
    forked = job._replace(task={**job.task, "fork": True}, seconds=site.survey.plan.timeout / 4)
    with ThreadPoolExecutor(1) as pool:
        attempt = pool.submit(perform, site.survey, forked)
        yield
    if attempt.result().worked:
        site.survey.ran_ahead[job.run] = attempt.result()


def _torch_job(site: Site, backend: str, ranks: int, on_gpu: bool = False) -> Job:
    run = Run("torch", backend, (EntryPoint("torch", "import", "core").label,), expected=ranks)
    if site.importer.find("torch.distributed") is None:
        return skipped(run, "this torch has no torch.distributed")
    return Job(run, {"kind": "torch", "backend": backend}, (site.python.path,), on_gpu)


def horovod(scene: Scene) -> Iterator[Job]:
    launchers = [e for e in scene.entries if e.kind == "command" and posixpath.basename(e.name) == "horovodrun"]
    for module in ("horovod.torch", "horovod.tensorflow"):
        entry = _imported(scene, module)
        if entry is None or scene.site is None or not all(map(loads, launchers)):
            continue
        run = Run("horovod", module, (entry.label,), launcher="horovodrun")
        path = next((each.path for each in launchers if each.path), None) or scene.survey.which("horovodrun")
        if path is None:
            yield skipped(run, "there is no horovodrun on PATH")
        elif not any(map(scene.site.importer.find, ("horovod.runner", "horovod.run"))):
            yield skipped(run, "this Horovod has no horovod.runner")
        else:
            # By address, since "localhost" need not resolve.
            argv = (path, "-np", "2", "-H", "127.0.0.1:2", "--disable-cache", scene.site.python.path)
            reason = _mpi_obstacle(scene, entry)
            yield skipped(run, reason) if reason else Job(run, {"kind": "horovod", "module": module}, argv)


def _imported(scene: Scene, name: str) -> EntryPoint | None:
    return next((e for e in scene.entries if (e.kind, e.name) == ("import", name) and e.probe and loads(e)), None)


def _mpi_obstacle(scene: Scene, entry: EntryPoint) -> str:
    """A Horovod that was built with MPI starts its ranks with mpirun."""
    mpi: Mpi = scene.records.get("mpi") or Mpi()
    launcher = next((each for each in mpi.launchers if each.name == "mpirun"), Launcher())
    libraries = filter(None, (mpi.library(each.copy.path) for each in entry.libraries))
    return next((obstacle(scene, launcher, library) for library in libraries), "")
