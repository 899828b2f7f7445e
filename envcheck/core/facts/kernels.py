"""The results of running test kernels on the GPUs."""

from __future__ import annotations

from dataclasses import dataclass

from envcheck.core.compat import Literal
from envcheck.core.kinds import Stack

KernelResult = Literal[
    "ok",
    "error",  # a call returned an error, or raised one
    "wrong",  # the values are wrong
    "cpu",  # a framework did not use the GPU
    "crash",
    "hang",
    "slow",  # it was still at work when the time was up
    "exit",
    "absent",  # the library does not load
    "unable",  # the probe itself lacks something
]


@dataclass(frozen=True)
class Ending:
    """How the work of one child process ended."""

    result: KernelResult = "ok"
    step: str = ""  # the call or operation that it had reached
    code: int | None = None  # the vendor's error code
    detail: str = ""
    stderr: str = ""


@dataclass(frozen=True)
class GpuRun:
    """The result of running a kernel and memory copies on one GPU."""

    index: int = 0  # among those that the job sees
    model: str = ""
    arch: str = ""
    bus: str = ""
    ending: Ending = Ending()


@dataclass(frozen=True)
class Driver:
    """The CUDA driver API or HIP, as the job gets it."""

    stack: Stack = "cuda"
    library: str = ""  # a bare name if the search finds none
    start: Ending = Ending()
    gpus: tuple[GpuRun, ...] = ()

    @property
    def sound(self) -> tuple[GpuRun, ...]:
        """The GPUs on which nothing went wrong."""
        return tuple(gpu for gpu in self.gpus if gpu.ending.result in ("ok", "unable"))

    def name(self, gpu: GpuRun) -> str:
        """Return the name of a GPU, such as cuda:0."""
        return f"{self.stack}:{gpu.index}"


@dataclass(frozen=True)
class FrameworkRun:
    """The result of a framework's test computation on one GPU."""

    framework: str = ""
    stack: Stack = "cuda"
    gpu: str = ""  # such as cuda:0
    checked: tuple[str, ...] = ()  # the operations whose values were right
    ending: Ending = Ending()
    platforms: str = ""  # the variable by which the job restricts JAX, as NAME=value


@dataclass(frozen=True)
class Kernels:
    """The kernels that were run on the GPUs. It is empty below tier gpu."""

    drivers: tuple[Driver, ...] = ()
    frameworks: tuple[FrameworkRun, ...] = ()

    def driver(self, stack: str) -> Driver | None:
        for driver in self.drivers:
            if driver.stack == stack:
                return driver
        return None
