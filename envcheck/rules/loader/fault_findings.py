"""Turns the loader's faults into findings, and says which imports each finding explains."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from envcheck.core.facts.loading import EntryPoint, Obstacle, Probe
from envcheck.core.findings import Evidence, Finding, Outcome, line
from envcheck.core.frameworks.registry import BY_MODULE
from envcheck.model.case import Case, once_per_case
from envcheck.model.reach import list_entries_of_package
from envcheck.model.unmet_requirements import UnmetRequirement, unmet_requirements
from envcheck.model.wording import base_name, format_list
from envcheck.rules.engine.causes import LATE_EXTENSION, LOADING
from envcheck.rules.engine.define import finding
from envcheck.rules.fixes.cuda import list_majors
from envcheck.rules.fixes.dockerfile import Fix, as_fix, make_fix
from envcheck.rules.fixes.libraries import explain_unfit_cuda
from envcheck.rules.fixes.pip import format_pip_install, meet_requirements, warn_of_cuda
from envcheck.rules.loader.fault_rules import FaultRule
from envcheck.rules.loader.faults import Fault, find_faults
from envcheck.rules.python.suspects import add_suspects, describe_requirement

# The message, the evidence and the fix for a group of faults
Description = tuple[str, list[Evidence], str | Fix]
Wording = Callable[[Case, list[Fault]], Description]


def group_faults(case: Case, rule: FaultRule) -> list[list[Fault]]:
    """Return the faults of a rule in groups by subject, with the worst of each group first."""
    groups: dict[str, list[Fault]] = {}
    for fault in find_faults(case):
        is_skipped = fault.outcome is Outcome.SKIP and not fault.problem.lazy
        if is_skipped and fault.entry.kind == "extension":
            continue  # python-extension lists these
        if fault.rule == rule:
            groups.setdefault(fault.subject, []).append(fault)

    return list(groups.values())


def report_groups(case: Case, groups: list[list[Fault]], wording: Wording) -> Iterator[Finding]:
    """Yield one finding for each group, with the outcome of its first fault."""
    for group in groups:
        yield report_group(case, group, wording)


def report_group(case: Case, group: list[Fault], wording: Wording) -> Finding:
    """Return the finding for a group of faults, with the outcome of the first."""
    first = group[0]
    message, evidence, advice = wording(case, group)
    fix = as_fix(advice)

    requirements = _find_requirements_behind(case, group)
    if requirements and first.outcome is Outcome.FAIL:
        evidence += map(describe_requirement, requirements)
        fix = _advise_on_requirements(case, group, requirements, otherwise=fix)

    variable = first.entry.chosen_by
    if variable:
        evidence.append(line("chosen", f"by {variable}, among its builds", variables=[variable]))
        fix = Fix(f"Remove {variable}, or set it to a build that fits. Or: {fix.text}")
    elif first.entry.variants and first.problem.kind == "missing":
        builds = format_list([base_name(name) for name in first.entry.variants], most=3)
        evidence.append(line("builds", f"no other fits either: {builds}"))

    others = [fault.entry.label for fault in group if fault.entry is not first.entry]
    if others:
        evidence.append(line("affects", format_list(list(dict.fromkeys(others)), most=5)))

    if first.outcome is Outcome.UNKNOWN and first.problem.kind == "missing":
        message += " The ENTRYPOINT, which was not applied, may put it on the search path."

    result = finding(
        subject=", ".join(sorted({fault.subject for fault in group})),
        outcome=first.outcome,
        message=message + case.matrix.note_for(first.entry.name),
        evidence=evidence,
        fix=fix.text,
        repair=fix.lines,
        declared=any(case.declares(fault.entry) for fault in group),
    )
    if first.problem.kind == "symbol" and not first.problem.name and not requirements:
        result = add_suspects(case, result, first.entry.package)
    return link_to_faults(case, result, group)


def _advise_on_requirements(
    case: Case, group: list[Fault], requirements: list[UnmetRequirement], otherwise: Fix
) -> Fix:
    """Return the fix for faults that unmet requirements explain."""
    missing = [fault.problem for fault in group if fault.problem.kind == "missing"]
    if explain_unfit_cuda(case, missing):
        return otherwise

    # A known package's fix has kept to these requirements, and covers the other libraries too.
    if any(list_majors(problem.name) and not problem.better for problem in missing):
        return otherwise

    wanted = [unmet.wanted for unmet in requirements]
    text = f"Run {format_pip_install(case, wanted)}. Or: {otherwise.text}"
    text += warn_of_cuda(case, [unmet.name for unmet in requirements])

    for fault in group:
        if not any(unmet.explains_problem(fault.entry, fault.problem) for unmet in requirements):
            return Fix(text)
    return make_fix(case, text, *meet_requirements(case, wanted))


def link_to_faults(case: Case, result: Finding, group: Sequence[Fault]) -> Finding:
    """Return a finding with what its faults add: packages, explained imports and its position."""
    failing = [fault for fault in group if fault.outcome is Outcome.FAIL]
    requirements = _find_requirements_behind(case, failing)

    suspects = case.entries_of_kind("import") if requirements else _list_suspects(case, group)
    explained = []
    for entry in suspects:
        by_fault = any(explains_import(case, fault, entry) for fault in group)
        if by_fault or any(unmet.explains_import(case, entry) for unmet in requirements):
            explained.append(entry.label)

    packages = list(result.packages)
    packages += [fault.entry.package for fault in group if fault.entry.package]

    return replace(
        result,
        packages=tuple(dict.fromkeys(packages)),
        explains=tuple(explained),
        position=min((_position(case, fault) for fault in failing), default=()),
    )


def _list_suspects(case: Case, group: Sequence[Fault]) -> list[EntryPoint]:
    """Return the imports that faults may explain: their own, and those that really failed."""
    own = [fault.entry for fault in group if fault.entry.kind == "import"]
    by_position = {_find_positions(case)[id(entry)]: entry for entry in own}
    by_position.update(_find_failed_imports(case))
    return [by_position[position] for position in sorted(by_position)]


@once_per_case
def _find_failed_imports(case: Case) -> dict[int, EntryPoint]:
    """Return the imports that really failed, by their position among the entry points."""
    return {
        position: entry
        for position, entry in enumerate(case.entry_points)
        if entry.kind == "import" and case.failed_probe(entry)
    }


@once_per_case
def _find_positions(case: Case) -> dict[int, int]:
    """Return the position of each entry point, by its id."""
    return {id(entry): position for position, entry in enumerate(case.entry_points)}


def explains_import(case: Case, fault: Fault, entry: EntryPoint) -> bool:
    """Return whether a fault is what is wrong with an import.

    An import that really failed must show signs of the fault.
    """
    if fault.outcome is Outcome.SKIP:
        return False

    probe = case.failed_probe(entry)
    if probe is None:
        return fault.entry is entry

    is_in_process = fault.entry is entry or fault.entry in case.entries_loaded_before(entry)
    return (is_in_process or _stops_at_lost_file(fault, probe)) and _is_seen_in_probe(fault, probe)


def _stops_at_lost_file(fault: Fault, probe: Probe) -> bool:
    """Return whether an import failed inside a package, naming a file that this package lost."""
    if fault.outcome is not Outcome.FAIL or fault.problem.absence != "installed":
        return False

    is_in_package = f"/{fault.entry.package}/" in "".join(probe.frames)
    return is_in_package and base_name(fault.problem.name) in probe.error


def _is_seen_in_probe(fault: Fault, probe: Probe) -> bool:
    problem = fault.problem
    if problem.obstacle is Obstacle.NO_DRIVER:
        return probe.result == "driver"

    # To Python, an extension for another Python is a module that is not there.
    module = base_name(problem.name).partition(".")[0]
    if problem.kind == "invalid" and f"'{module}'" in probe.error.replace(".", "'"):
        return True

    # Frameworks swallow the loader's message, and fail further on because something did not load.
    if fault.entry.name in BY_MODULE and not problem.lazy and not probe.missing_module:
        traceback = "".join(probe.frames)
        if f"/{fault.entry.package}/" in traceback:
            return True

    names = [base_name(problem.name), *problem.lacks]
    if ".so" in problem.consumer:
        names.append(base_name(problem.consumer))

    output = probe.error
    if probe.result != "exception":
        output += probe.stderr
    return any(name in output for name in names if name)


def _find_requirements_behind(case: Case, group: Sequence[Fault]) -> list[UnmetRequirement]:
    """Return the unmet requirements that ask for the very libraries at which these loads stop."""
    requirements = []
    for unmet in unmet_requirements(case):
        if any(unmet.explains_problem(fault.entry, fault.problem) for fault in group):
            requirements.append(unmet)

    return requirements


def _position(case: Case, fault: Fault) -> tuple[int, ...]:
    """Return a key that sorts faults in the order in which the job would meet them."""
    entry = fault.entry
    is_for_other_framework = fault.rule == "torch-extension"

    # Any extension that shows a package to be built for another framework speaks for the package's
    # import too.
    if is_for_other_framework:
        for other in list_entries_of_package(case, entry.package):
            if other.kind == "import":
                entry = other

    stage = LATE_EXTENSION if entry.kind == "extension" else LOADING
    index = _find_positions(case)[id(entry)]

    # Of the faults of one entry point, a damaged file explains the others best, then a wrong build.
    is_damaged = fault.rule == "library-damaged"
    return stage, fault.problem.lazy, index, not is_damaged, not is_for_other_framework
