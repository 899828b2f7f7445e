"""Builds that left out the GPU, or MPI."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Literal

from envcheck.core.facts.loading import EntryPoint
from envcheck.core.facts.python import Build
from envcheck.core.findings import Finding, Outcome, file_line, line
from envcheck.core.frameworks.ecosystem import GPU_PACKAGES
from envcheck.core.frameworks.registry import BY_MODULE, EXTENSION_HOSTS
from envcheck.model.case import Case
from envcheck.model.stacks import TITLES
from envcheck.rules.engine.define import finding, rule
from envcheck.rules.engine.tags import Tag
from envcheck.rules.loader.faults import clobber_subject, faults

# Variables that the vendors' base images set
_IMAGE_HINTS = {
    "CUDA_VERSION": "cuda",
    "NVIDIA_REQUIRE_CUDA": "cuda",
    "ROCM_VERSION": "rocm",
    "ROCM_PATH": "rocm",
}


@rule("gpu-support", tags=[Tag.ACCELERATOR])
def gpu_support(case: Case) -> Iterator[Finding]:
    """A framework or a declared GPU package was built without the accelerator.

    Cause: The solver or index supplied a CPU build, or the build found no GPU or nvcc and quietly left the
    kernels out. With `accelerator` in the matrix this fails. Without it, a CUDA or ROCm base image makes it a
    warning. The files decide; `is_available()` is false on any machine without a GPU.

    Fix: Install the GPU build, or rebuild with the toolkit present and FORCE_CUDA=1.
    """
    hint = (
        next((name for name in _IMAGE_HINTS if case.facts.env.get(name)), None)
        if case.facts.system.kind != "node"
        else None
    )
    wanted = case.matrix.accelerator or (_IMAGE_HINTS[hint] if hint else "none")
    if wanted == "none":
        return
    reason = (
        "the matrix asks for" if case.matrix.accelerator else f"{hint} says that the image is for"
    )
    outcome = Outcome.FAIL if case.matrix.accelerator else Outcome.WARN
    variables = (hint,) if hint and not case.matrix.accelerator else ()
    imported = {entry.package for entry in case.of_kind("import")}
    overwritten = (
        " ".join(clobber_subject(c) for c in case.facts.python.clobbers)
        if case.facts.python
        else ""
    )
    frameworks = [
        b
        for b in case.builds.values()
        if b.framework in imported and b.framework in BY_MODULE and not b.stamps
    ]
    for build in frameworks:
        explained = f"{build.framework}-" in overwritten or _lacks_its_backend(
            case, build.framework
        )
        if build.accelerator == wanted or not explained:
            yield from (
                replace(verdict, variables=variables)
                for verdict in _framework(case, build, wanted, reason, outcome)
            )
    if case.matrix.accelerator and all(
        b.accelerator == wanted for b in frameworks if BY_MODULE[b.framework].hosts_extensions
    ):
        for entry in case.of_kind("import"):
            yield from _package(case, entry, wanted)


def _lacks_its_backend(case: Case, module: str) -> bool:
    """Return whether a framework looks like a CPU build only because its GPU library is gone, as is reported."""
    framework = BY_MODULE[module]
    subjects = [fault.subject for fault in faults(case) if fault.entry.name == module]
    return framework.hosts_extensions and any(
        re.match(framework.links, subject) for subject in subjects
    )


def _framework(
    case: Case, build: Build, wanted: str, reason: str, outcome: Outcome
) -> Iterator[Finding]:
    name, evidence = build.framework, [line("build", text) for text in build.evidence]
    fix = f"Install the {TITLES[wanted]} build of {name}, and pin it so that a later install does not replace it."
    if build.accelerator == wanted:
        yield finding(
            name,
            Outcome.PASS,
            f"{name} is built for {TITLES[wanted]} {build.accelerator_version}".rstrip() + ".",
            evidence,
        )
    elif build.accelerator is not None:
        # One GPU framework beside a CPU helper is common, and is told apart by declaring the imports.
        beside = any(other.accelerator == wanted for other in case.builds.values())
        declared = any(
            case.declares(entry) for entry in case.of_kind("import") if entry.package == name
        )
        helper = beside and case.matrix.imports and not declared
        message = f"{name} is built for {TITLES.get(build.accelerator, build.accelerator)}, and {reason} {TITLES[wanted]}."
        yield finding(name, Outcome.WARN if helper else outcome, message, evidence, fix)
    elif case.matrix.accelerator and not BY_MODULE[name].gpu_only:
        yield finding(
            name,
            Outcome.UNKNOWN,
            f"What {name} was built for cannot be told from its files.",
            evidence,
            fix,
            declared=True,
        )


def _package(case: Case, entry: EntryPoint, wanted: str) -> Iterator[Finding]:
    if _is_communication_layer(entry):
        yield from _judge_communication_layer(case, entry, wanted)
        return
    own = [other for other in case.entry_points if other.package == entry.package]
    first = next(other for other in own if other.kind == "import")
    known = entry.package in GPU_PACKAGES
    named = {*case.matrix.require, *(name.replace("-", "_") for name in case.matrix.packages)}
    declared = any(map(case.declares, own)) or entry.package in named
    if (
        first is not entry
        or entry.path is None
        or not (declared or known)
        or entry.package in case.builds
    ):
        return
    related = own + [e for e in case.entry_points if e.package in _siblings(case, entry.package)]
    traits = {trait for other in related for trait in other.traits}
    evidence = [file_line("file", path) for other in own for path in other.files]
    fix = (
        f"Rebuild {entry.package} with the {TITLES[wanted]} toolkit present, "
        "FORCE_CUDA=1 and the GPUs named in TORCH_CUDA_ARCH_LIST."
    )
    if wanted in traits:
        yield finding(
            entry.package, Outcome.PASS, f"{entry.package} has {TITLES[wanted]} code.", evidence
        )
    elif (known or any(host.package in traits for host in EXTENSION_HOSTS)) and not any(
        other.problems for other in related
    ):
        what = "none of its extensions has" if evidence else "it has no extension with"
        message = f"{entry.package} was built without GPU support: {what} device code or links {TITLES[wanted]}."
        yield finding(
            entry.package,
            Outcome.FAIL if known and declared else Outcome.WARN,
            message,
            evidence,
            fix,
        )


def _siblings(case: Case, package: str) -> set[str]:
    distributions = case.facts.python.distributions if case.facts.python else ()
    return {
        module for found in distributions if package in found.modules for module in found.modules
    }


def _judge_communication_layer(case: Case, entry: EntryPoint, wanted: str) -> Iterator[Finding]:
    """GPU tensors may go through MPI, so NCCL is needed only if required."""
    answers = entry.probe.answers if entry.probe else {}
    built = partial(_is_built_with, entry)
    if not entry.files:
        return
    evidence = [file_line("file", path) for path in entry.files] + [
        line("says", f"{k}() = {v}") for k, v in answers.items()
    ]
    needs_nccl = any(case.matrix.require.get(name) for name in ("nccl", "rccl"))
    through: Literal["NCCL", "MPI"] = (
        "MPI" if case.matrix.mpi.get("gpu_aware") and not needs_nccl else "NCCL"
    )
    fix = f"Reinstall it with the toolkit present: {BY_MODULE[entry.name].rebuild_command(through, for_gpu=True)}"
    if built("nccl") or (built(wanted) and not needs_nccl):
        yield finding(
            entry.name,
            Outcome.PASS,
            f"{entry.name} is built with {'NCCL' if built('nccl') else TITLES[wanted]}.",
            evidence,
        )
    else:
        without = (
            "NCCL, which the matrix requires" if built(wanted) else f"NCCL or {TITLES[wanted]}"
        )
        yield finding(
            entry.name, Outcome.FAIL, f"{entry.name} was built without {without}.", evidence, fix
        )


def _is_communication_layer(entry: EntryPoint) -> bool:
    return entry.name in BY_MODULE and BY_MODULE[entry.name].is_communication_layer


def _is_built_with(entry: EntryPoint, what: str) -> bool:
    """Its own answer counts, if it was imported."""
    answer = entry.probe.answers.get(f"{what}_built", "") if entry.probe else ""
    return answer != "0" if answer.isdecimal() else what in entry.traits


@rule("mpi-support")
def mpi_support(case: Case) -> Iterator[Finding]:
    """Horovod was built without MPI, and the matrix asks for MPI.

    Cause: Its build found no MPI, and quietly left it out. Under `mpirun`, each process is then a job of its own.

    Fix: Reinstall Horovod with MPI's headers present and HOROVOD_WITH_MPI=1.
    """
    if not (
        case.matrix.require.get("mpi")
        or case.matrix.mpi.get("gpu_aware")
        or "mpirun" in case.matrix.commands
    ):
        return
    for entry in case.of_kind("import"):
        if _is_communication_layer(entry) and entry.files and not entry.problems:
            evidence = [file_line("file", path) for path in entry.files]
            if _is_built_with(entry, "mpi"):
                yield finding(
                    entry.name, Outcome.PASS, f"{entry.name} is built with MPI.", evidence
                )
            else:
                command = BY_MODULE[entry.name].rebuild_command("MPI", for_gpu=False)
                fix = f"Reinstall it with MPI's headers present: {command}"
                yield finding(
                    entry.name, Outcome.FAIL, f"{entry.name} was built without MPI.", evidence, fix
                )
