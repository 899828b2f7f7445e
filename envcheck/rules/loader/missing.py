"""Libraries that the loader does not find."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from envcheck.core.facts.loading import Problem
from envcheck.core.findings import Evidence, Finding, Outcome, file_line, line
from envcheck.model.case import Case
from envcheck.model.wording import base_name, copy_lines, describe_library, format_all, format_list
from envcheck.rules.engine.define import rule
from envcheck.rules.engine.tags import Tag
from envcheck.rules.fixes.dockerfile import Fix
from envcheck.rules.fixes.libraries import (
    advise_adding_to_search_path,
    advise_installing,
    advise_on_other_release,
)
from envcheck.rules.fixes.permissions import advise_opening
from envcheck.rules.loader.fault_findings import Description, group_faults, report_group
from envcheck.rules.loader.faults import Fault

_WHY_PASSED_OVER = {
    "denied": "is not readable by the job's user",
    "foreign": "is built for another CPU",
    "stale": "is in ld.so.cache, but no longer exists",
    "dangling": "is a dangling symlink",
    "uncached": "is not in ld.so.cache",
}


@rule("library-missing", tags=[Tag.LOADING])
def library_missing(case: Case) -> Iterator[Finding]:
    """An import or a command needs a library that the loader does not find.

    Cause: The library is not installed, only another major version is, or its directory is not on
    the library search path. The driver's libraries come from the host and are never missing.
    Libraries that one entry point is missing for the same reason share a finding, whose subject
    lists them all. Those that a waiver names are reported separately.

    Fix: Install the package that the finding names, or put the library's directory on
    LD_LIBRARY_PATH or in /etc/ld.so.conf.d.
    """
    merged: dict[tuple[object, ...], list[Fault]] = {}
    for group in group_faults(case, "library-missing"):
        merged.setdefault(_merge_key(case, group[0]), []).extend(group)

    for group in merged.values():
        libraries = sorted({fault.subject for fault in group})
        result = report_group(case, group, _describe_missing)
        result = replace(result, subjects=tuple(libraries))
        for host in _list_affected_hosts(case, group):
            yield replace(result, host=host)


def _list_affected_hosts(case: Case, group: list[Fault]) -> Sequence[str | None]:
    """Return the hosts that miss these libraries. None stands for all of them.

    A package's build for one GPU architecture is missed only on that one.
    """
    architectures = {fault.entry.only_for for fault in group}
    if "" in architectures:
        return [None]

    hosts = case.matrix.hosts.values()
    names = [host.name for host in hosts if host.gpu and host.gpu.arch in architectures]
    return names if 0 < len(names) < len(hosts) else [None]


def _merge_key(case: Case, fault: Fault) -> tuple[object, ...]:
    """Return what missing libraries must have in common to share a finding."""
    problem = fault.problem
    directory = problem.better[0].folder if problem.better else ""

    return (
        fault.entry.label,
        fault.outcome,
        case.matrix.find_waivers("library-missing", fault.subject),
        directory,
        bool(problem.others),
        problem.absence,
        problem.denied_path,
        *problem.passed.values(),
    )


def _describe_missing(case: Case, group: list[Fault]) -> Description:
    first = group[0]

    problem_by_library: dict[str, Problem] = {}
    for fault in group:
        problem_by_library.setdefault(fault.subject, fault.problem)
    problems = list(problem_by_library.values())

    if first.outcome is Outcome.SKIP:
        names, verb = _name_libraries(problems)
        owner = first.entry.package if first.entry.kind == "extension" else first.entry.name
        message = f"{owner} was not checked for the GPU: {names} {verb} not installed."
        return message, [], 'To require it, set accelerator = "cuda" in a matrix.'

    if first.problem.absence == "installed":
        return _describe_lost_files(case, group)
    if first.problem.absence is not None:
        return _describe_missing_file(first)

    evidence = []
    for problem in problems:
        evidence += search_evidence(case, problem, searched=problem is first.problem)

    message, fix = _explain_failed_search(case, first, problems)
    return message, evidence, fix


def _name_libraries(problems: list[Problem]) -> tuple[str, str]:
    """Return the names of the missing libraries as a phrase, and "is" or "are" to go with it."""
    names = format_all([base_name(problem.name) for problem in problems])
    verb = "is" if len(problems) == 1 else "are"
    return names, verb


def _describe_lost_files(case: Case, group: list[Fault]) -> Description:
    """Describe files that are gone. What installed them need not be what fails without them."""
    lost_by_owner: dict[str, dict[str, None]] = {}  # the paths, as an ordered set
    for fault in group:
        owner = fault.problem.owner or fault.entry.package
        lost_by_owner.setdefault(owner, {})[fault.problem.name] = None

    evidence = []
    for owner, paths in lost_by_owner.items():
        distribution = case.facts.python.distribution(owner) if case.facts.python else None
        metadata = [distribution.location] if distribution else []
        text = f"{format_list(list(paths), most=1)}, which {owner} installed"
        evidence.append(line("lost", text, paths=[*paths, *metadata]))

    first = group[0]
    message = (
        f"{first.effect}: {base_name(first.problem.name)} was installed, but no longer exists."
    )
    fix = (
        "Keep what was lost when you slim or copy the image. Or install the same release of "
        f"{format_all(sorted(lost_by_owner))} with --force-reinstall --no-deps."
    )
    return message, evidence, fix


def _describe_missing_file(fault: Fault) -> Description:
    """Describe the lack of a script's interpreter, or of a file that a package did not build."""
    problem = fault.problem
    if problem.absence == "interpreter":
        message = f"{fault.effect}: its first line names {problem.name}, which does not exist."
        fix = (
            "Install that interpreter, or reinstall the script for the interpreter that is "
            "installed."
        )
        return message, [file_line("script", problem.consumer)], fix

    message = f"{fault.effect}: {problem.name} was never built."
    fix = f"Install the build dependencies first, then reinstall {fault.entry.package}."
    return message, [], fix


def _explain_failed_search(case: Case, fault: Fault, problems: list[Problem]) -> tuple[str, Fix]:
    """Return the message and the fix for libraries that are missing for one reason."""
    first = fault.problem
    names, verb = _name_libraries(problems)
    action = "opens" if first.by_name else "needs"
    needs = f"{fault.effect}: {fault.consumer} {action} {names}"

    if "denied" in first.passed.values():
        user = case.facts.system.user or "the job's user"
        path = next(path for path, state in first.passed.items() if state == "denied")
        fix = advise_opening(case, first.denied_path, path)
        return f"{needs}, and {user} has no permission to read {first.denied_path}.", fix

    if first.better:
        fix = advise_adding_to_search_path(case, problems)
        return f"{needs}, which {verb} not on the library search path.", fix

    consumer = _name_distribution(case, fault.entry.package) or fault.entry.name
    if first.others:
        installed = dict.fromkeys(
            describe_library(case.facts, problem.others[0]) for problem in problems
        )
        fix = advise_on_other_release(case, problems, consumer)
        return f"{needs}, but what is installed is {format_all(list(installed))}.", fix

    return f"{needs}, which {verb} not installed.", advise_installing(case, problems, consumer)


def search_evidence(case: Case, problem: Problem, searched: bool = True) -> list[Evidence]:
    """Return who needs a missing library, and what the search came across.

    With `searched`, the last line lists the directories that were searched.
    """
    # The variable could lead to the copy that is there.
    variables = ["LD_LIBRARY_PATH"] if problem.better else []
    need = f"{problem.name} by {problem.consumer}"
    evidence = [line("needed", need, paths=[problem.consumer], variables=variables)]

    for path, state in problem.passed.items():
        why = _WHY_PASSED_OVER.get(state, state)
        evidence.append(line("passed", f"{path} {why}", paths=[path]))

    rows = [("found", copy) for copy in problem.better if copy.path not in problem.passed]
    evidence += copy_lines(case.facts, rows)
    evidence += [file_line("other", path) for path in problem.others]

    if searched and problem.searched:
        evidence.append(line("searched", format_list(problem.searched, most=12)))
    return evidence


def _name_distribution(case: Case, package: str) -> str:
    """Return the one distribution that has a top-level package, or else the package's own name.

    An ending such as "-cuda12x" is left out, since the fix may ask for another CUDA.
    """
    distributions = case.facts.python.distributions if case.facts.python else ()
    owners = {each.name for each in distributions if each.active and package in each.modules}
    name = owners.pop() if len(owners) == 1 else package
    return re.sub(r"-cu(da)?\d+x?$", "", name)
