"""Questions about one problem of a load, which both its rule and its outcome depend on."""

import re

from envcheck.core.facts.loading import EntryPoint, Problem
from envcheck.core.frameworks.registry import BY_MODULE, EXTENSION_HOSTS, framework_of


def is_absent(problem: Problem) -> bool:
    """Return whether a needed library exists in no version at all."""
    if problem.kind != "missing" or problem.others or problem.better:
        return False
    return all(state == "foreign" for state in problem.passed.values())


def has_reachable_copy(problem: Problem) -> bool:
    """Return whether a copy that would do is on the search path."""
    return any(copy.via != "elsewhere" for copy in problem.better)


def is_gpu_optional(entry: EntryPoint) -> bool:
    """Return whether an import is of a framework whose wheel serves machines without a GPU too."""
    return entry.name in BY_MODULE and BY_MODULE[entry.name].gpu_optional


def find_mismatched_framework(entry: EntryPoint, problem: Problem) -> str:
    """Return the framework of which an extension needs another build or release, or nothing."""
    if is_absent(problem):
        for framework in EXTENSION_HOSTS:
            if framework.module in entry.after and re.match(
                framework.library_pattern, problem.name
            ):
                return framework.module

    if problem.kind == "symbol" and not has_reachable_copy(problem):
        for module in map(framework_of, problem.lacks):
            if module in entry.after:
                return module

    return ""
