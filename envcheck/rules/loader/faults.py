"""Gives each problem of a load exactly one rule and one outcome, so that one cause gives one finding."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from envcheck.core.facts.loading import (
    EntryKind,
    EntryPoint,
    Obstacle,
    Problem,
    ProblemKind,
    obstructed,
)
from envcheck.core.facts.python import Clobber
from envcheck.core.facts.target import Facts
from envcheck.core.findings import Outcome
from envcheck.core.formats.sonames import stem
from envcheck.core.frameworks.cuda_libraries import CUDA_SONAMES
from envcheck.core.frameworks.registry import BY_MODULE, EXTENSION_HOSTS, framework_of
from envcheck.core.loader.host_libraries import DRIVER_NAMES
from envcheck.model.case import Case, once_per_case
from envcheck.model.wording import base

_TOOLKIT = {f"lib{name}" for names in CUDA_SONAMES.values() for name in names} | {
    "libcublasLt",
    "libcurand",
}

# The rules among which problems are shared out. No rule is named "driver-files": a problem with one of the driver's
# libraries is judged again with the host's driver in place, by the rules of `nvidia`.
FaultRule = Literal[
    "library-missing",
    "library-damaged",
    "library-shadowed",
    "link-dangling",
    "ld-cache-stale",
    "empty-path-element",
    "executable-stack",
    "symbol-version",
    "symbol-missing",
    "torch-extension",
    "package-clobbered",
    "cray-default-library",
    "not-inspected",
    "python-import",
    "python-interpreter",
    "command",
    "driver-files",
]

_RULES: dict[ProblemKind, FaultRule] = {
    "empty": "library-damaged",
    "invalid": "library-damaged",
    "unreadable": "not-inspected",
    "execstack": "executable-stack",
    "version": "symbol-version",
    "symbol": "symbol-missing",
}
_OBSTACLE_RULES: dict[EntryKind, FaultRule] = {
    "command": "command",
    "interpreter": "python-interpreter",
}


@dataclass(frozen=True)
class Fault:
    rule: FaultRule
    subject: str
    outcome: Outcome
    entry: EntryPoint
    problem: Problem

    @property
    def effect(self) -> str:
        """What the user would see, as the start of a sentence."""
        entry = self.entry
        if entry.kind == "extension":
            return f"{entry.name} cannot load"
        if entry.kind != "import":
            return (
                f"{entry.name} will fail {'at the first call' if self.problem.lazy else 'to start'}"
            )
        if self.problem.lazy:
            return f"{entry.name} will fail once it uses the GPU"
        if entry.probe is None or entry.probe.result in ("driver", "slow"):
            return f"{entry.label} will fail"
        return f"{entry.label} {'passes without its native code' if entry.probe.result == 'ok' else 'fails'}"


@once_per_case
def faults(case: Case) -> list[Fault]:
    found = []
    for entry in case.entry_points:
        for problem in (*entry.problems, *_driver_problems(case, entry)):
            rule, subject = _cause(case.facts, entry, problem)
            found.append(Fault(rule, subject, _outcome(case, entry, problem), entry, problem))
    return sorted(_traced(case, found), key=lambda fault: (fault.outcome.rank, fault.problem.lazy))


def _driver_problems(case: Case, entry: EntryPoint) -> list[Problem]:
    """With no accelerator no host brings the driver, so what links one of its libraries cannot start."""
    if case.matrix.accelerator != "none" or entry.kind not in ("import", "command"):
        return []

    needed = _injected_driver_needs(case.facts, entry)
    if entry.probe is None or entry.probe.result != "ok":
        needed.update(_absent_driver_needs(entry))

    path = entry.path or entry.name
    return [
        obstructed(Obstacle.NO_DRIVER, path, consumer or path, name)
        for name, consumer in needed.items()
    ]


def _absent_driver_needs(entry: EntryPoint) -> dict[str, str]:
    """Return the driver's libraries that an entry point needs to start and did not find, with who needs each."""
    if entry.host_provided_at_start is not None:
        return entry.host_provided_at_start

    # These facts do not say when each is needed. Only a framework also opens libraries late.
    return {} if entry.name in BY_MODULE else dict.fromkeys(entry.host_provided, "")


def _injected_driver_needs(facts: Facts, entry: EntryPoint) -> dict[str, str]:
    """The same for those that it found only because the checking machine's driver was mounted into the image."""
    searches = facts.nvidia.searches if facts.nvidia else ()
    injected = {
        file.copy.path for search in searches for file in search.files if file.kind == "injected"
    }

    # What was merely seen in the process, or is opened late, may be optional.
    linked = {
        library.copy.path
        for library in entry.libraries
        if library.copy.via == "path" and not library.late
    }
    needed = {}
    for library in entry.libraries:
        if library.needed_by in linked and not library.late and library.copy.via != "path":
            linked.add(library.copy.path)
            if library.copy.path in injected:
                needed[library.name] = library.needed_by
    return needed


def _traced(case: Case, found: list[Fault]) -> Iterator[Fault]:
    """Where a framework's own file is damaged or gone, what loads after it stops for that, whatever else it shows."""
    wrecking = [fault for fault in reversed(found) if _wrecks_framework(fault)]
    roots = {
        fault.entry.name: fault
        for fault in wrecking
        if not case.matrix.waivers_of(fault.rule, fault.subject)
    }
    for fault in found:
        root = next((roots[name] for name in fault.entry.after if name in roots), None)
        yield replace(root, entry=fault.entry) if root and fault.outcome is Outcome.FAIL else fault


def _wrecks_framework(fault: Fault) -> bool:
    entry, problem = fault.entry, fault.problem
    links = (
        BY_MODULE[entry.name].links if entry.kind == "import" and entry.name in BY_MODULE else ""
    )
    if not links or fault.outcome is not Outcome.FAIL or problem.lazy or entry.path is None:
        return False
    is_own = re.match(links, base(problem.name)) or problem.name.startswith(
        entry.path.rpartition("/")[0] + "/"
    )
    return bool(is_own) and problem.kind in ("missing", "empty", "invalid")


def clobber_of(facts: Facts, problem: Problem) -> Clobber | None:
    """The overwritten install that a problem's provider, or else its consumer, comes from."""
    paths = [problem.provider.path] if problem.provider else [problem.consumer]
    clobbers = facts.python.clobbers if facts.python else ()
    return next((clobber for clobber in clobbers if set(paths) & set(clobber.files)), None)


def clobber_subject(clobber: Clobber) -> str:
    return " and ".join(sorted(label.partition(" ")[0] for label in clobber.distributions))


def is_absent(problem: Problem) -> bool:
    """Whether a needed library exists in no version at all."""
    broken = any(state != "foreign" for state in problem.passed.values())
    return problem.kind == "missing" and not (problem.others or problem.better or broken)


def _cause(facts: Facts, entry: EntryPoint, problem: Problem) -> tuple[FaultRule, str]:
    if problem.obstacle is not None:
        return _OBSTACLE_RULES.get(entry.kind, "python-import"), entry.name
    name = base(problem.name) or base(problem.consumer)
    if (
        problem.provider
        and problem.kind != "unreadable"
        and (name in DRIVER_NAMES[:2] or "/stubs/" in problem.provider.path)
    ):
        return "driver-files", name
    if facts.modules and facts.modules.cray.explains(problem):
        return "cray-default-library", name
    clobber = (
        clobber_of(facts, problem)
        if problem.kind in ("symbol", "version") or problem.others
        else None
    )
    if clobber:
        return "package-clobbered", clobber_subject(clobber)
    if (
        problem.provider
        and problem.provider.via == "ld_library_path"
        and not problem.provider.folder
    ):
        return "empty-path-element", "LD_LIBRARY_PATH"
    if built_for_other(entry, problem):
        return "torch-extension", entry.package
    if problem.kind == "missing":
        states = set(problem.passed.values())
        if "uncached" in states or ("stale" in states and problem.better):
            return "ld-cache-stale", name
        return "link-dangling" if "dangling" in states else "library-missing", name
    if problem.kind in ("symbol", "version") and any(
        copy.via != "elsewhere" or facts.installation(copy.path) for copy in problem.better
    ):
        return "library-shadowed", name
    return _RULES.get(problem.kind, "not-inspected"), name


def built_for_other(entry: EntryPoint, problem: Problem) -> str:
    """The framework of which an extension needs another build or release; otherwise empty."""
    if problem.kind == "missing":
        hosts = (framework for framework in EXTENSION_HOSTS if framework.module in entry.after)
        owner = next(
            (framework.module for framework in hosts if re.match(framework.links, problem.name)), ""
        )
        return owner if is_absent(problem) else ""
    reachable = any(copy.via != "elsewhere" for copy in problem.better)
    frameworks = (
        framework_of(name) for name in problem.lacks if problem.kind == "symbol" and not reachable
    )
    return next((name for name in frameworks if name in entry.after), "")


def _outcome(case: Case, entry: EntryPoint, problem: Problem) -> Outcome:
    if problem.kind == "unreadable" or (
        problem.better and problem.kind == "missing" and case.facts.unapplied
    ):
        return Outcome.UNKNOWN
    if entry.kind == "extension":
        return _of_extension(case, entry, problem)
    if (
        problem.obstacle is Obstacle.NO_DRIVER
        and entry.kind == "import"
        and not case.relies_on(entry)
    ):
        return Outcome.WARN  # a job on the CPU may well never import it
    if (
        problem.obstacle is Obstacle.NO_SHEBANG
        and entry.kind == "command"
        and not case.declares(entry)
    ):
        return Outcome.WARN  # a shell runs such a launcher as a script of its own
    if not problem.lazy:
        return Outcome.FAIL
    if entry.kind != "import":
        return Outcome.FAIL if entry.kind == "command" and case.declares(entry) else Outcome.WARN
    if case.matrix.accelerator == "none":
        return Outcome.SKIP
    if (
        is_gpu_optional(entry)
        and case.matrix.accelerator is None
        and not case.hosts("cuda")
        and problem.kind == "missing"
    ):
        return _of_optional_gpu(case, entry)
    return Outcome.FAIL


def is_gpu_optional(entry: EntryPoint) -> bool:
    """Return whether an import is that of a framework whose one wheel serves machines without a GPU too."""
    return entry.name in BY_MODULE and BY_MODULE[entry.name].gpu_optional


def _of_optional_gpu(case: Case, entry: EntryPoint) -> Outcome:
    """It was meant for a GPU if most of its CUDA is there, or another major that no other framework accounts for.

    With none, it may well be meant for the CPU.
    """
    opens = case.builds[entry.package].opens if entry.package in case.builds else ()
    missing = [problem for problem in entry.problems if problem.name in opens]
    is_alone = not any(
        build.accelerator == "cuda" for name, build in case.builds.items() if name != entry.package
    )
    if 2 * len(missing) < len(opens) or (
        is_alone and 2 * sum(bool(each.others) for each in missing) >= len(opens)
    ):
        return Outcome.FAIL
    return (
        Outcome.SKIP
        if all(map(is_absent, missing)) and "CUDA_VERSION" not in case.facts.env
        else Outcome.WARN
    )


def _of_extension(case: Case, entry: EntryPoint, problem: Problem) -> Outcome:
    """An extension for a feature that is not installed is no fault, whatever else it would need."""
    absent = [other for other in entry.problems if is_absent(other)]
    if problem.kind == "missing" and built_for_other(entry, problem):
        return _of_other_backend(case, built_for_other(entry, problem), problem)
    if problem.is_for_other_python:
        return Outcome.WARN  # perhaps left over from an earlier build
    if is_absent(problem) or any(stem(other.name) not in _TOOLKIT for other in absent):
        return _of_absent_feature(case, entry, absent)
    guessed = (
        problem.kind == "symbol" and not problem.name and not any(map(framework_of, problem.lacks))
    )
    return Outcome.WARN if guessed and "python" not in entry.traits else Outcome.FAIL


def _of_other_backend(case: Case, framework: str, problem: Problem) -> Outcome:
    """A package may ship an extension for each backend of a framework. Only that of the installed one must load."""
    backend = re.search("cuda|hip|xpu|mps|npu", problem.name)
    built = case.builds[framework].accelerator if framework in case.builds else None
    if backend is None or backend.group().replace("hip", "rocm") == built:
        return Outcome.FAIL
    # With a CPU build that nothing asked for, gpu-support names the cause.
    is_meant = case.matrix.accelerator is not None or "CUDA_VERSION" in case.facts.env
    return (
        Outcome.WARN
        if built == "none" and backend.group() == "cuda" and not is_meant
        else Outcome.SKIP
    )


def _of_absent_feature(case: Case, entry: EntryPoint, absent: list[Problem]) -> Outcome:
    if entry.package not in case.own_packages:
        return Outcome.SKIP
    # A package that the user relies on: unless some of its native code works, none of it does.
    siblings = [other for other in case.entry_points if other.package == entry.package]
    works = any(other.files and not other.problems for other in siblings)
    return (
        Outcome.WARN
        if works and not any(stem(other.name) in _TOOLKIT for other in absent)
        else Outcome.FAIL
    )
