"""The verdict on the extensions that a package loads late, where no other rule reports them."""

from collections.abc import Iterator

from envcheck.core.facts.loading import EntryPoint
from envcheck.core.findings import Finding, Outcome, line
from envcheck.model.case import Case
from envcheck.model.wording import format_count, format_list
from envcheck.rules.engine.define import finding, rule
from envcheck.rules.loader.faults import Fault, find_faults
from envcheck.rules.loader.problems import is_absent


@rule("python-extension")
def python_extension(case: Case) -> Iterator[Finding]:
    """Native extensions that load lazily resolve, or belong to a feature that is not installed.

    Cause: A passing import says nothing about the extensions that load at first use. In the
    packages that the job reaches, those with GPU or MPI code are resolved after their framework,
    and so are those that an import names. One that serves a feature is skipped if no version of its
    library is installed. Any other fault is reported by the rule for its cause.

    Fix: If the job needs a skipped extension, install its library, and add its module to `imports`.
    """
    extensions_by_package: dict[str, list[EntryPoint]] = {}
    for entry in case.entries_of_kind("extension"):
        extensions_by_package.setdefault(entry.package, []).append(entry)

    skipped_by_package: dict[str, list[Fault]] = {}
    for fault in filter(_is_for_absent_feature, find_faults(case)):
        if fault.entry.kind == "extension":
            skipped_by_package.setdefault(fault.entry.package, []).append(fault)

    for package, extensions in extensions_by_package.items():
        doubts = [entry.unknown for entry in extensions if entry.unknown]
        skipped = skipped_by_package.get(package)

        if doubts:
            message = f"The extensions of {package} could not be checked: {doubts[0]}."
            fix = "Add their modules to `imports`, and run with --tier exec."
            yield finding(package, Outcome.UNKNOWN, message, fix=fix)
        elif skipped:
            yield _report_skipped(package, skipped)
        elif not any(entry.problems for entry in extensions):
            number = format_count(len(extensions), "extension")
            message = f"{number} that {package} may import later can load."
            yield finding(package, Outcome.PASS, message)


def _is_for_absent_feature(fault: Fault) -> bool:
    return fault.outcome is Outcome.SKIP and is_absent(fault.problem) and not fault.problem.lazy


def _report_skipped(package: str, skipped: list[Fault]) -> Finding:
    libraries = []
    extensions = set()
    evidence = []
    for fault in skipped:
        libraries.append(fault.problem.name)
        extensions.add(fault.entry.name)
        evidence.append(line("needs", f"{fault.problem.name} for {fault.entry.name}"))

    number = format_count(len(extensions), "optional extension")
    names = format_list(list(dict.fromkeys(libraries)))
    message = f"{number} of {package} cannot load without {names}, which no package here provides."

    fix = "If the job uses that feature, install the library."
    return finding(package, Outcome.SKIP, message, evidence=evidence, fix=fix)
