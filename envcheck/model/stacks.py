"""Which GPU stacks the target uses, and whose device code each library is."""

import re
from typing import NamedTuple

from envcheck.core.facts.device import DeviceCode
from envcheck.core.facts.loading import EntryPoint
from envcheck.core.frameworks.registry import BY_MODULE
from envcheck.core.kinds import GPU_STACKS, Stack
from envcheck.model.case import Case, once_per_case
from envcheck.model.components import effective_installations
from envcheck.model.wording import base

_RUNTIMES: dict[Stack, str] = {"cuda": "cuda", "rocm": "hip"}  # the component of each


class Owned(NamedTuple):
    code: DeviceCode
    entry: EntryPoint  # the first that loads it
    vital: bool  # a framework's main library, or part of something declared

    @property
    def owner(self) -> str:
        return self.entry.package or self.entry.name


def device_code(case: Case, stack: Stack) -> list[Owned]:
    """Without that of entry points that cannot load, whose missing library is the cause to name."""
    by_path = {
        code.path: code
        for code in (case.facts.device.libraries if case.facts.device else ())
        if code.stack == stack
    }
    owned: dict[str, Owned] = {}
    loads = (entry for entry in case.entry_points if not _lacks_a_library(case, entry))
    for entry in loads:
        for path in (
            *filter(None, [entry.path]),
            *entry.files,
            *(library.copy.path for library in entry.libraries),
        ):
            if path in by_path and (
                path not in owned or (not owned[path].vital and _is_vital(case, entry, path))
            ):
                owned[path] = Owned(by_path[path], entry, _is_vital(case, entry, path))
    return list(owned.values())


def _lacks_a_library(case: Case, entry: EntryPoint) -> bool:
    """Return whether a missing library stops it. One that is waived is taken to be there when the job runs."""
    missing = [
        base(problem.name)
        for problem in entry.problems
        if problem.kind == "missing" and not problem.lazy
    ]
    return any(not case.matrix.waivers_of("library-missing", name) for name in missing)


def _is_vital(case: Case, entry: EntryPoint, path: str) -> bool:
    framework = BY_MODULE.get(entry.name) if entry.kind == "import" else None
    if framework is not None:
        is_main = (
            re.match(framework.main, base(path)) is not None
            if framework.main
            else path in entry.files
        )
        return is_main and (entry.origin == "core" or case.declares(entry))
    return case.declares(entry) or entry.package in case.own_packages or entry.kind == "command"


@once_per_case
def stacks_used(case: Case) -> set[Stack]:
    """cuda and rocm. The frameworks decide; without any, the extensions do, and then what is installed."""
    imported = {entry.package for entry in case.of_kind("import")}
    built = {
        build.accelerator
        for build in case.builds.values()
        if build.framework in imported and build.accelerator
    }
    sound = [
        entry for entry in case.entry_points if entry.kind != "extension" or not entry.problems
    ]
    declared = {trait for entry in sound if case.declares(entry) for trait in entry.traits}
    if built:
        return {stack for stack in GPU_STACKS if stack in built | declared}
    traits = {trait for entry in sound for trait in entry.traits}
    linked = {stack for stack in GPU_STACKS if stack in traits or device_code(case, stack)}
    installed = {
        stack for stack, name in _RUNTIMES.items() if effective_installations(case.facts, name)[0]
    }
    compat = case.facts.nvidia is not None and case.facts.nvidia.hook_compat is not None
    meant = compat or any(
        case.facts.env.get(name) for name in ("CUDA_VERSION", "NVIDIA_REQUIRE_CUDA")
    )
    return linked or installed or ({"cuda"} if meant else set())


TITLES = {"cuda": "CUDA", "rocm": "ROCm", "xpu": "Intel GPUs", "none": "the CPU only"}
