"""Turns the loader's faults into findings, and says which imports each finding explains."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from envcheck.core.facts.loading import EntryPoint, Obstacle, Probe
from envcheck.core.findings import Evidence, Finding, Outcome, line
from envcheck.core.frameworks.registry import BY_MODULE
from envcheck.model.case import Case
from envcheck.model.unmet_requirements import Unmet, unmet_requirements
from envcheck.model.wording import base, listed
from envcheck.rules.engine.causes import LATE_EXTENSION, LOADING
from envcheck.rules.engine.define import finding
from envcheck.rules.loader.faults import Fault, FaultRule, faults

Wording = Callable[
    [Case, list[Fault]], tuple[str, list[Evidence], str]
]  # message, evidence and fix


def grouped(case: Case, rule: FaultRule) -> list[list[Fault]]:
    """The faults of a rule by subject, the worst of each first. What is skipped is listed with its extension."""
    groups: dict[str, list[Fault]] = {}
    for fault in faults(case):
        if fault.rule == rule and not (
            fault.outcome is Outcome.SKIP and fault.entry.kind == "extension"
        ):
            groups.setdefault(fault.subject, []).append(fault)
    return list(groups.values())


def report(case: Case, groups: list[list[Fault]], wording: Wording) -> Iterator[Finding]:
    """Yield one finding for each group, with the outcome of its first fault."""
    for group in groups:
        first = group[0]
        message, evidence, fix = wording(case, group)

        unmet = _requirements_behind(case, group)
        if unmet and first.outcome is Outcome.FAIL:
            for requirement in unmet:
                text = f"{requirement.owner.name} requires {requirement.wanted}, and has {requirement.has}"
                evidence.append(line("requires", text))
            wanted = " ".join(repr(requirement.wanted) for requirement in unmet)
            fix = f"Run pip install {wanted}. Or: {fix}"

        others = list(
            dict.fromkeys(fault.entry.label for fault in group if fault.entry is not first.entry)
        )
        if others:
            evidence.append(line("also", listed(others, 5)))

        if first.outcome is Outcome.UNKNOWN and first.problem.kind == "missing":
            message += " The ENTRYPOINT, which was not applied, may put it on the search path."

        result = finding(
            subject=", ".join(sorted({fault.subject for fault in group})),
            outcome=first.outcome,
            message=message + case.matrix.note(first.entry.name),
            evidence=evidence,
            fix=fix,
            declared=any(case.declares(fault.entry) for fault in group),
        )
        yield link_to_faults(case, result, group)


def link_to_faults(case: Case, result: Finding, group: Sequence[Fault]) -> Finding:
    """Return a finding that reports these faults, with the imports that it explains and its place in the order."""
    failing = [fault for fault in group if fault.outcome is Outcome.FAIL]
    unmet = _requirements_behind(case, failing)

    explained = []
    for entry in case.of_kind("import"):
        by_fault = any(explains_import(case, fault, entry) for fault in group)
        if by_fault or any(requirement.explains_import(case, entry) for requirement in unmet):
            explained.append(entry.label)

    position = min((_position(case, fault) for fault in failing), default=())
    packages = dict.fromkeys(
        [*result.packages, *(fault.entry.package for fault in group if fault.entry.package)]
    )

    return replace(result, packages=tuple(packages), explains=tuple(explained), position=position)


def explains_import(case: Case, fault: Fault, entry: EntryPoint) -> bool:
    """Return whether a fault is what is wrong with an import. One that really failed must show signs of it."""
    if fault.outcome is Outcome.SKIP:
        return False

    probe = case.failed_probe(entry)
    if probe is None:
        return fault.entry is entry

    is_in_process = fault.entry is entry or fault.entry in case.before(entry)
    return is_in_process and _shows_in(fault, probe)


def _shows_in(fault: Fault, probe: Probe) -> bool:
    problem = fault.problem
    if problem.obstacle is Obstacle.NO_DRIVER:
        return probe.result == "driver"
    names = filter(
        None,
        (base(problem.name), *problem.lacks, base(problem.consumer) * (".so" in problem.consumer)),
    )
    if (
        problem.kind == "invalid"
        and f"'{base(problem.name).partition('.')[0]}'" in probe.error.replace(".", "'")
    ):
        return True  # to Python, an extension for another Python is a module that is not there
    said = probe.error + (probe.stderr if probe.result != "exception" else "")
    # Frameworks swallow the loader's message, and fail further on for want of what was not loaded.
    raises_itself = f"/{fault.entry.package}/" in "".join(probe.frames) and not probe.missing_module
    swallowed = fault.entry.name in BY_MODULE and not problem.lazy and raises_itself
    return swallowed or any(name in said for name in names)


def _requirements_behind(case: Case, group: Sequence[Fault]) -> list[Unmet]:
    """Return the unmet requirements that ask for the very libraries at which these loads stop."""
    return [
        unmet
        for unmet in unmet_requirements(case)
        if any(unmet.is_behind(fault.entry, fault.problem) for fault in group)
    ]


def _position(case: Case, fault: Fault) -> tuple[int, ...]:
    """Return a key that sorts faults in the order in which the job would meet them."""
    entry = fault.entry
    is_for_other_framework = fault.rule == "torch-extension"

    # Any extension that shows a package to be built for another framework speaks for the package's import too.
    if is_for_other_framework:
        imports = {other.package: other for other in case.of_kind("import")}
        entry = imports.get(entry.package, entry)

    stage = LATE_EXTENSION if entry.kind == "extension" else LOADING
    index = next(index for index, other in enumerate(case.entry_points) if other is entry)

    # Of the faults of one entry point, a damaged file explains the others best, and then a wrong build.
    return (
        stage,
        fault.problem.lazy,
        index,
        fault.rule != "library-damaged",
        not is_for_other_framework,
    )
