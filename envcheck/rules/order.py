"""The order of failures: a cause before what may only follow from it."""

from envcheck.core.findings import Finding, Outcome
from envcheck.rules.case import Case
from envcheck.rules.faults import faults

# What is wrong with the installation itself, before any library is looked for
_OF_INSTALLATION = ("python-interpreter", "package-clobbered", "python-requirement")
# Of the failures of one entry point, these explain the others.
_TELLING = {"library-damaged": 0, "torch-extension": 1}
_INSTALLATION, _LOADING, _OTHER, _LATE_EXTENSION = range(4)


def causes_first(case: Case, findings: list[Finding]) -> list[Finding]:
    """Failures to load come in the order in which the job would meet them."""
    position = {id(entry): index for index, entry in enumerate(case.entry_points)}
    imports = {entry.package: entry for entry in case.of_kind("import")}
    ranks: dict[tuple[str, str], tuple[int, ...]] = {}
    for fault in (fault for fault in faults(case) if fault.outcome is Outcome.FAIL):
        # Any extension that shows a package to be built for another torch speaks for the package's import too.
        entry = imports.get(fault.entry.package, fault.entry) if fault.rule == "torch-extension" else fault.entry
        stage = _LATE_EXTENSION if entry.kind == "extension" else _LOADING
        rank = (stage, fault.problem.lazy, position[id(entry)], _TELLING.get(fault.rule, len(_TELLING)))
        ranks[fault.rule, fault.subject] = min(ranks.get((fault.rule, fault.subject), rank), rank)

    def rank_of(found: Finding) -> tuple[int, ...]:
        if found.outcome is not Outcome.FAIL:
            return (_OTHER,)
        if found.rule in _OF_INSTALLATION:
            return (_INSTALLATION,)
        subjects = ((found.rule, subject) for subject in found.subjects or (found.subject,))
        return min((ranks[subject] for subject in subjects if subject in ranks), default=(_OTHER,))

    return sorted(findings, key=rank_of)
