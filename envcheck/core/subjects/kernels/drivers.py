"""Starts the CUDA driver and HIP that the job would get, and gives each GPU a child of its own."""

from __future__ import annotations

import posixpath
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, Iterator

from envcheck.core.facts.kernels import Driver, Ending, GpuRun
from envcheck.core.facts.target import Measurement
from envcheck.core.kinds import Stack
from envcheck.core.loader.process import Mapped, Process
from envcheck.core.subjects.context import CollectorContext
from envcheck.core.subjects.kernels.run_probe import ask
from envcheck.core.version import numbers

LIBCUDA = "libcuda.so.1"


def try_drivers(collector: CollectorContext) -> Iterator[Driver]:
    yield _Trial(collector, "cuda", _libcuda(collector), []).run()
    hip = _libamdhip(collector)
    if hip:
        yield _Trial(collector, "rocm", hip, _compilers(collector, hip)).run()


class _Trial:
    def __init__(
        self, collector: CollectorContext, stack: Stack, library: str, compilers: list[str]
    ) -> None:
        self._collector, self._stack, self._library, self._compilers = (
            collector,
            stack,
            library,
            compilers,
        )

    def run(self) -> Driver:
        self._collector.context.progress(f"starting {posixpath.basename(self._library)}")
        start, said = self._ask(None)
        count = said["count"] if start.result == "ok" else 0

        gpus = []
        for index, (ending, told) in enumerate(self._ask_each(count)):
            gpus.append(
                GpuRun(
                    index, told.get("model", ""), told.get("arch", ""), told.get("bus", ""), ending
                )
            )
            for name, value in told.get("figures", {}).items():
                self._collector.figures.append(
                    Measurement(name, round(value, 2), "GB/s", f"{self._stack}:{index}")
                )
        return Driver(self._stack, self._library, start, tuple(gpus))

    def _ask_each(self, count: int) -> list[tuple[Ending, dict[str, Any]]]:
        """One at a time, since GPUs share PCIe links. But the next starts once a GPU has had its share of one
        deadline, so that each has a whole deadline, and all take at most two however many hang."""
        context = self._collector.context
        asked = []
        with ThreadPoolExecutor(max(count, 1)) as pool:
            for index in range(count):
                context.progress(f"running a kernel on {self._stack}:{index}")
                asked.append(pool.submit(self._ask, index))
                wait(asked[-1:], context.plan.timeout / count)
        return [each.result() for each in asked]

    def _ask(self, gpu: int | None) -> tuple[Ending, dict[str, Any]]:
        context = self._collector.context
        # The probe has only PTX, whatever the job has, and leaves nothing in the driver's cache.
        env = {name: value for name, value in context.env.items() if name != "CUDA_DISABLE_PTX_JIT"}
        env["CUDA_CACHE_DISABLE"] = "1"
        request = {
            "stack": self._stack,
            "library": self._library,
            "compilers": self._compilers,
            "gpu": gpu,
        }
        return ask(
            context,
            [sys.executable, "-I", "-S", "-B"],
            "subjects.kernels.kernel_probe",
            request,
            env,
        )


def _libcuda(collector: CollectorContext) -> str:
    """The one that an entry point links, or that its CUDA runtime opens. The real loader has the last word."""
    linked = next((use.library.binary.path for use in collector.uses("libcuda")), None)
    opened = (
        _resolve(use.replay.process, LIBCUDA, use.library) for use in collector.uses("libcudart")
    )
    return (
        linked
        or next(filter(None, opened), None)
        or _resolve(collector.default.process, LIBCUDA)
        or LIBCUDA
    )


def _libamdhip(collector: CollectorContext) -> str | None:
    """ROCm is often on no search path, since programs find it by RUNPATH, so one that is installed will do."""
    used = next((use.library.binary.path for use in collector.uses("libamdhip64")), None)
    installed = [
        path
        for path in _newest_first(collector, "libamdhip64")
        if collector.context.binaries.get(path)
    ]
    found = (_resolve(collector.default.process, posixpath.basename(path)) for path in installed)
    return used or next(filter(None, found), None) or next(iter(installed), None)


def _compilers(collector: CollectorContext, hip: str) -> list[str]:
    """The hiprtc beside this runtime; the runtime, which holds a copy in ROCm 5 and 6; then any other."""
    installed = _newest_first(collector, "libhiprtc")
    folder = posixpath.dirname(collector.context.tree.real(hip) or hip)
    beside = [path for path in installed if posixpath.dirname(path) == folder]
    return list(dict.fromkeys([*beside[:1], hip, *installed]))


def _newest_first(collector: CollectorContext, stem: str) -> list[str]:
    return sorted(
        collector.inventory.of_stem(stem),
        key=lambda path: numbers(path.rpartition(".so.")[2]),
        reverse=True,
    )


def _resolve(process: Process, name: str, caller: Mapped | None = None) -> str | None:
    fork = process.fork()
    fork.dlopen(name, caller=caller)
    return fork.by_name[name].binary.path if name in fork.by_name else None
