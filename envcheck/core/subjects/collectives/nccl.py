"""Which NCCL or RCCL the job would load, and whether there are GPUs to run it on."""

from __future__ import annotations

from typing import Iterator

from envcheck.core.facts.collectives import Run
from envcheck.core.facts.kernels import Driver, Kernels
from envcheck.core.filesystem import within
from envcheck.core.frameworks.registry import BY_PACKAGE
from envcheck.core.loader.process import Mapped
from envcheck.core.subjects.collectives.data import NCCL_CALLS
from envcheck.core.subjects.collectives.running import AllReduceTask, loads, opening, skipped
from envcheck.core.subjects.context import CollectorContext
from envcheck.core.subjects.kernels.frameworks import lacks_only_the_driver
from envcheck.core.subjects.rdma.opening import named, open_first

_LIBRARIES = {"cuda": ("nccl", "libnccl.so.2"), "rocm": ("rccl", "librccl.so.1")}


def working_drivers(kernels: Kernels) -> list[Driver]:
    """Return the drivers on all of whose GPUs a kernel ran. If one failed, that is the one finding."""
    return [driver for driver in kernels.drivers if driver.gpus and driver.sound == driver.gpus]


def runtime(driver: Driver, user: Mapped | None = None) -> str:
    """The library that allocates device memory. A process can have only one HIP."""
    own = named(user.closure(), "libamdhip64") if user and driver.stack == "rocm" else None
    return own.binary.path if own else driver.library


def jobs(collector: CollectorContext, driver: Driver) -> Iterator[AllReduceTask]:
    stack = driver.stack
    kind, soname = _LIBRARIES[stack]
    uses = list(collector.uses(f"lib{kind}"))
    working = [use for use in uses if loads(use.entry) and lacks_only_the_driver(use.entry)]
    libraries = {use.library.binary.path: use.library for use in working}
    if not uses:
        spare = _opened_by_name(collector, soname)
        libraries = {spare.binary.path: spare} if spare else {}
    for path, library in libraries.items():
        entries = tuple(use.entry.label for use in working if use.library.binary.path == path)
        run = Run(kind, entries=entries, library=path, expected=len(driver.gpus))
        lacks = [name for name in NCCL_CALLS if not library.binary.defines(name)]
        task = {
            "kind": "nccl",
            "stack": stack,
            "runtime": runtime(driver, library),
            **opening(library),
        }
        yield (
            skipped(run, f"{path} has no {lacks[0]}")
            if lacks
            else AllReduceTask(run, task, on_gpu=True)
        )


def _opened_by_name(collector: CollectorContext, soname: str) -> Mapped | None:
    frameworks = {
        entry.package for entry in collector.entries if entry.kind == "import" and loads(entry)
    }
    searches = {
        BY_PACKAGE[package].opens_nccl for package in frameworks if package in BY_PACKAGE
    } - {None}
    folders = collector.site.folders if collector.site and searches else ()
    wheels = [
        path
        for path in collector.inventory.named(soname)
        if any(within(path, f"{f}/nvidia") for f in folders)
    ]
    return open_first(
        collector.default, (*wheels, soname) if "wheel" in searches else (soname, *wheels), None
    ).library
