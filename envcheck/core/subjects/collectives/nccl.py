"""Plans the all-reduce of each NCCL or RCCL that the job would load."""

from __future__ import annotations

from typing import Iterator

from envcheck.core.facts.collectives import Run
from envcheck.core.facts.kernels import Driver
from envcheck.core.filesystem import is_within
from envcheck.core.frameworks.registry import BY_PACKAGE
from envcheck.core.loader.process import MappedFile
from envcheck.core.subjects.collectives.data import NCCL_CALLS
from envcheck.core.subjects.collectives.tasks import (
    AllReduceTask,
    is_loadable,
    make_load_request,
    skip_run,
)
from envcheck.core.subjects.context import CollectorContext
from envcheck.core.subjects.kernels.frameworks import has_only_lazy_driver_problems
from envcheck.core.subjects.rdma.dlopen import find_by_stem, open_first

# The kind of the run and the library's soname, by stack
_LIBRARIES = {"cuda": ("nccl", "libnccl.so.2"), "rocm": ("rccl", "librccl.so.1")}


def plan_nccl(collector: CollectorContext, driver: Driver) -> Iterator[AllReduceTask]:
    """Yield a task on all of a driver's GPUs for each copy of the library that the job uses."""
    kind, soname = _LIBRARIES[driver.stack]
    uses = list(collector.find_library_uses(f"lib{kind}"))

    if not uses:
        library = _find_opened_by_name(collector, soname)
        if library is not None:
            yield _plan_task(driver, kind, library, entries=())
        return

    libraries = {}
    labels: dict[str, list[str]] = {}
    for use in uses:
        if is_loadable(use.entry) and has_only_lazy_driver_problems(use.entry):
            path = use.library.binary.path
            libraries[path] = use.library
            labels.setdefault(path, []).append(use.entry.label)

    for path, library in libraries.items():
        yield _plan_task(driver, kind, library, entries=tuple(labels[path]))


def _plan_task(
    driver: Driver, kind: str, library: MappedFile, entries: tuple[str, ...]
) -> AllReduceTask:
    path = library.binary.path
    run = Run(kind=kind, entries=entries, library=path, expected=len(driver.gpus))

    missing_calls = [name for name in NCCL_CALLS if not library.binary.defines(name)]
    if missing_calls:
        return skip_run(run, f"{path} has no {missing_calls[0]}")

    request = {
        "kind": "nccl",
        "stack": driver.stack,
        "runtime": _choose_runtime(driver, library),
        **make_load_request(library),
    }
    return AllReduceTask(run, request, on_gpu=True)


def _choose_runtime(driver: Driver, library: MappedFile) -> str:
    """Return the library that is to allocate device memory."""
    if driver.stack == "rocm":
        # A process can have only one HIP, so it must be the one that RCCL loads.
        hip = find_by_stem(library.closure(), "libamdhip64")
        if hip is not None:
            return hip.binary.path
    return driver.library


def _find_opened_by_name(collector: CollectorContext, soname: str) -> MappedFile | None:
    """Return the copy that a framework would open at run time, where nothing links one."""
    searches = set()
    for entry in collector.entries:
        if entry.kind == "import" and is_loadable(entry) and entry.package in BY_PACKAGE:
            searches.add(BY_PACKAGE[entry.package].opens_nccl)
    searches.discard(None)

    wheel_copies = []
    if collector.python_environment and searches:
        wheel_directories = [
            f"{directory}/nvidia" for directory in collector.python_environment.directories
        ]
        for path in collector.inventory.find_by_name(soname):
            if any(is_within(path, directory) for directory in wheel_directories):
                wheel_copies.append(path)

    names = (*wheel_copies, soname) if "wheel" in searches else (soname, *wheel_copies)
    return open_first(collector.default_simulation, names, caller=None).library
