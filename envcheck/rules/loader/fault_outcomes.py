"""Whether a problem of a load fails, warns, is skipped or is unknown."""

from envcheck.core.facts.loading import EntryPoint, Obstacle, Problem
from envcheck.core.findings import Outcome
from envcheck.core.formats.sonames import is_private
from envcheck.core.frameworks.registry import BY_PACKAGE
from envcheck.model.case import Case
from envcheck.model.reach import is_passed_over
from envcheck.rules.loader.extension_outcomes import judge_extension, judge_named_library
from envcheck.rules.loader.problems import is_absent, is_gpu_optional


def choose_outcome(case: Case, entry: EntryPoint, problem: Problem) -> Outcome:
    """Return the outcome of one problem of an entry point."""
    outcome = _judge_problem(case, entry, problem)
    if outcome is Outcome.FAIL and is_passed_over(case, entry):
        return Outcome.WARN
    return outcome


def _judge_problem(case: Case, entry: EntryPoint, problem: Problem) -> Outcome:
    if problem.kind == "unreadable":
        return Outcome.UNKNOWN
    if problem.kind == "missing" and problem.better and case.facts.unapplied:
        return Outcome.UNKNOWN  # the ENTRYPOINT may put that copy on the search path

    if _is_opened_by_a_package(entry, problem):
        return judge_named_library(case, entry, problem)
    if entry.kind == "extension":
        return judge_extension(case, entry, problem)
    if entry.kind == "import":
        return _judge_import(case, entry, problem)
    if entry.kind == "command":
        return _judge_command(case, entry, problem)
    return Outcome.WARN if problem.lazy else Outcome.FAIL


def _is_opened_by_a_package(entry: EntryPoint, problem: Problem) -> bool:
    """Return whether a package's file, or a copy that it bundles, misses a library at first use."""
    if problem.kind != "missing" or not problem.lazy or entry.package in BY_PACKAGE:
        return False
    return problem.by_name or is_private(problem.consumer)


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
