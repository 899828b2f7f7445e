"""Which rule reports a problem of a load, and under which subject."""

from typing import Literal

from envcheck.core.facts.loading import EntryKind, EntryPoint, Problem, ProblemKind
from envcheck.core.facts.python import Clobber
from envcheck.core.facts.target import Facts
from envcheck.core.loader.host_libraries import DRIVER_NAMES
from envcheck.model.wording import base_name
from envcheck.rules.loader.problems import find_mismatched_framework, has_reachable_copy

# The rules among which problems are shared out. No rule is named "driver-files": a problem with one
# of the driver's libraries is judged again with the host's driver in place, by `rules.nvidia`.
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

_RULE_BY_KIND: dict[ProblemKind, FaultRule] = {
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


def choose_rule(facts: Facts, entry: EntryPoint, problem: Problem) -> tuple[FaultRule, str]:
    """Return the rule that reports a problem, and the subject. The most specific cause wins."""
    if problem.obstacle is not None:
        return _OBSTACLE_RULES.get(entry.kind, "python-import"), entry.name

    library = base_name(problem.name) or base_name(problem.consumer)
    if _is_driver_file(problem, library):
        return "driver-files", library
    if facts.modules and facts.modules.cray.explains(problem):
        return "cray-default-library", library

    clobber = _find_clobber(facts, problem)
    if clobber:
        return "package-clobbered", clobber_subject(clobber)

    provider = problem.provider
    if provider and provider.via == "ld_library_path" and not provider.folder:
        return "empty-path-element", "LD_LIBRARY_PATH"
    if find_mismatched_framework(entry, problem):
        return "torch-extension", entry.package

    if problem.kind == "missing":
        return _choose_rule_for_missing(problem), library
    if _is_shadowed(facts, problem):
        return "library-shadowed", library
    return _RULE_BY_KIND.get(problem.kind, "not-inspected"), library


def clobber_subject(clobber: Clobber) -> str:
    """Return the subject of two distributions that overwrote each other: "a and b"."""
    names = [label.partition(" ")[0] for label in clobber.distributions]
    return " and ".join(sorted(names))


def _is_driver_file(problem: Problem, library: str) -> bool:
    if problem.provider is None or problem.kind == "unreadable":
        return False
    return library in DRIVER_NAMES[:2] or "/stubs/" in problem.provider.path


def _find_clobber(facts: Facts, problem: Problem) -> Clobber | None:
    """Return the overwritten install that a problem's provider, or else its consumer, is from."""
    is_wrong_release = problem.kind in ("symbol", "version") or bool(problem.others)
    if facts.python is None or not is_wrong_release:
        return None

    path = problem.provider.path if problem.provider else problem.consumer
    for clobber in facts.python.clobbers:
        if path in clobber.files:
            return clobber
    return None


def _choose_rule_for_missing(problem: Problem) -> FaultRule:
    states = set(problem.passed.values())
    if "uncached" in states or ("stale" in states and problem.better):
        return "ld-cache-stale"
    if "dangling" in states:
        return "link-dangling"
    return "library-missing"


def _is_shadowed(facts: Facts, problem: Problem) -> bool:
    """Return whether the lacking symbols are in a copy that is reachable, or is a component's."""
    if problem.kind not in ("symbol", "version"):
        return False
    if has_reachable_copy(problem):
        return True
    return any(facts.installation(copy.path) for copy in problem.better)
