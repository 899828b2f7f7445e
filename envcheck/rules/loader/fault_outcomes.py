"""Whether a problem of a load fails, warns, is skipped or is unknown."""

import re

from envcheck.core.facts.loading import EntryPoint, Obstacle, Problem
from envcheck.core.findings import Outcome
from envcheck.core.formats.sonames import stem
from envcheck.core.frameworks.cuda_libraries import CUDA_SONAMES
from envcheck.core.frameworks.registry import framework_of
from envcheck.model.case import Case
from envcheck.rules.loader.problems import find_mismatched_framework, is_absent, is_gpu_optional

_TOOLKIT_LIBRARIES = {f"lib{name}" for names in CUDA_SONAMES.values() for name in names}
_TOOLKIT_LIBRARIES |= {"libcublasLt", "libcurand"}

# The backend in the name of a framework's library, such as libtorch_cuda.so
_BACKEND = re.compile("cuda|hip|xpu|mps|npu")


def choose_outcome(case: Case, entry: EntryPoint, problem: Problem) -> Outcome:
    """Return the outcome of one problem of an entry point."""
    if problem.kind == "unreadable":
        return Outcome.UNKNOWN
    if problem.kind == "missing" and problem.better and case.facts.unapplied:
        return Outcome.UNKNOWN  # the ENTRYPOINT may put that copy on the search path

    if entry.kind == "extension":
        return _judge_extension(case, entry, problem)
    if entry.kind == "import":
        return _judge_import(case, entry, problem)
    if entry.kind == "command":
        return _judge_command(case, entry, problem)
    return Outcome.WARN if problem.lazy else Outcome.FAIL


def _judge_command(case: Case, entry: EntryPoint, problem: Problem) -> Outcome:
    if case.declares(entry):
        return Outcome.FAIL
    if problem.obstacle is Obstacle.NO_SHEBANG:
        return Outcome.WARN  # a shell runs such a launcher as a script of its own
    return Outcome.WARN if problem.lazy else Outcome.FAIL


def _judge_import(case: Case, entry: EntryPoint, problem: Problem) -> Outcome:
    if problem.obstacle is Obstacle.NO_DRIVER and not case.relies_on(entry):
        return Outcome.WARN  # a job on the CPU may well never import it
    if not problem.lazy:
        return Outcome.FAIL

    # The import goes through, and fails only once it uses a GPU.
    if case.matrix.accelerator == "none":
        return Outcome.SKIP

    is_gpu_declared = case.matrix.accelerator is not None or bool(case.hosts("cuda"))
    if problem.kind == "missing" and is_gpu_optional(entry) and not is_gpu_declared:
        return _judge_optional_gpu(case, entry)
    return Outcome.FAIL


def _judge_optional_gpu(case: Case, entry: EntryPoint) -> Outcome:
    """Judge a framework that lacks CUDA libraries, and can run on the CPU without them.

    It was meant for a GPU if most of its CUDA is there, or another major that no other framework
    accounts for. With none of it there, it may well be meant for the CPU.
    """
    builds = case.builds
    needed = builds[entry.package].opens if entry.package in builds else ()
    missing = [problem for problem in entry.problems if problem.name in needed]
    half = len(needed) / 2

    if len(missing) < half:
        return Outcome.FAIL

    of_other_major = [problem for problem in missing if problem.others]
    has_other_cuda_user = any(
        build.accelerator == "cuda" and package != entry.package
        for package, build in builds.items()
    )
    if len(of_other_major) >= half and not has_other_cuda_user:
        return Outcome.FAIL

    if all(map(is_absent, missing)) and "CUDA_VERSION" not in case.facts.env:
        return Outcome.SKIP
    return Outcome.WARN


def _judge_extension(case: Case, entry: EntryPoint, problem: Problem) -> Outcome:
    if problem.kind == "missing":
        framework = find_mismatched_framework(entry, problem)
        if framework:
            return _judge_other_backend(case, framework, problem)

    if problem.is_for_other_python:
        return Outcome.WARN  # perhaps left over from an earlier build

    # An extension for a feature that is not installed is no fault, whatever else it would need.
    absent = {stem(other.name) for other in entry.problems if is_absent(other)}
    if is_absent(problem) or absent - _TOOLKIT_LIBRARIES:
        return _judge_absent_feature(case, entry, absent)

    # A file that is not a Python module may get such symbols from whatever loads it.
    if _has_untraced_symbols(problem) and "python" not in entry.traits:
        return Outcome.WARN
    return Outcome.FAIL


def _has_untraced_symbols(problem: Problem) -> bool:
    """Return whether the lacking symbols can be traced neither to a library nor to a framework."""
    if problem.kind != "symbol" or problem.name:
        return False
    return not any(map(framework_of, problem.lacks))


def _judge_other_backend(case: Case, framework: str, problem: Problem) -> Outcome:
    """Judge an extension that needs a library which this build of its framework lacks.

    A package may ship an extension for each backend. Only that of the installed one must load.
    """
    match = _BACKEND.search(problem.name)
    if match is None:
        return Outcome.FAIL

    backend = match.group().replace("hip", "rocm")
    installed = case.builds[framework].accelerator if framework in case.builds else None
    if backend == installed:
        return Outcome.FAIL

    # With a CPU build that nothing asked for, gpu-support names the cause.
    has_stated_accelerator = case.matrix.accelerator is not None or "CUDA_VERSION" in case.facts.env
    if installed == "none" and backend == "cuda" and not has_stated_accelerator:
        return Outcome.WARN
    return Outcome.SKIP


def _judge_absent_feature(case: Case, entry: EntryPoint, absent: set[str]) -> Outcome:
    """Judge an extension that needs libraries, given by their stems, that are not installed."""
    if entry.package not in case.declared_packages:
        return Outcome.SKIP

    # The user relies on this package. Unless some of its native code works, none of it does.
    siblings = [other for other in case.entry_points if other.package == entry.package]
    has_working_code = any(other.files and not other.problems for other in siblings)
    if has_working_code and absent.isdisjoint(_TOOLKIT_LIBRARIES):
        return Outcome.WARN
    return Outcome.FAIL
