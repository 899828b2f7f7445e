"""Extensions that were built for another release of their framework."""

from collections.abc import Iterator

from envcheck.core.facts.builds import Build
from envcheck.core.findings import Finding, Outcome, file_line, line
from envcheck.core.version import version_numbers
from envcheck.model.case import Case
from envcheck.rules.engine.define import finding, rule
from envcheck.rules.engine.tags import Tag
from envcheck.rules.loader.fault_findings import Description, group_faults, report_groups
from envcheck.rules.loader.faults import Fault, find_faults
from envcheck.rules.loader.problems import find_mismatched_framework
from envcheck.rules.loader.symbols import (
    choose_abi_flag,
    describe_lacking_symbols,
    describe_string_abi,
    symbol_evidence,
)

_PIP_REBUILD = "pip install --force-reinstall --no-deps --no-build-isolation --no-cache-dir"


@rule("torch-extension", tags=[Tag.LOADING])
def torch_extension(case: Case) -> Iterator[Finding]:
    """An extension was built for another torch, or TensorFlow, than the one installed.

    Cause: torch's C++ interface changes with each release, with the C++ string ABI, and between CPU
    and GPU builds. The extension is resolved against what `import torch` loads, even if its package
    loads it lazily.

    Fix: Rebuild or reinstall the extension after torch, with `--no-build-isolation --no-cache-dir`.
    """
    yield from report_groups(case, group_faults(case, "torch-extension"), _describe_mismatch)


def _describe_mismatch(case: Case, group: list[Fault]) -> Description:
    fault = group[0]
    problem = fault.problem
    package = fault.entry.package

    framework = find_mismatched_framework(fault.entry, problem)
    installed = f"{framework} {_installed_version(case, framework)}".strip()

    if problem.kind == "missing":
        message = f"{fault.unmet_need}, which this build of {installed} does not have."
        fix = (
            f"Install the {framework} build that {package} was made for, "
            f"or a {package} for this one."
        )
        return message, [file_line("needs it", problem.consumer)], fix

    message = describe_lacking_symbols(case, fault)
    rebuild = f"Rebuild {package} against {installed} ({_PIP_REBUILD})"

    if problem.string_abi:
        message += f" {describe_string_abi(problem)}"
        fix = f"{rebuild}, with {choose_abi_flag(problem)}."
    else:
        built_for = _name_stamped_release(case, package, framework)
        message += f" It was built for {built_for}, and {installed} is installed."
        fix = f"{rebuild}, or install the {framework} that it was built for."

    return message, symbol_evidence(case, problem), fix


def _name_stamped_release(case: Case, package: str, framework: str) -> str:
    """Return the release of a framework that a package was built with, as far as it records it."""
    build = case.builds.get(package)
    if build and build.stamps.get(framework):
        return f"{framework} {build.stamps[framework]}"
    return f"another {framework} release"


def _installed_version(case: Case, framework: str) -> str:
    component = case.facts.components.get(framework)
    if component is None:
        return ""

    for copy in component.installations:
        if copy.default:
            return copy.version or ""
    return ""


@rule("build-stamp")
def build_stamp(case: Case) -> Iterator[Finding]:
    """A package records that it was built with a different release of its framework.

    Cause: The framework was upgraded after Horovod or pyrannc was compiled. Symbols that resolve do
    not prove that structures have the same layout, so this warns; a symbol that is missing fails by
    its own rule.

    Fix: Rebuild the package against the framework that is installed.
    """
    # The packages that torch-extension already fails, each with its framework
    failing = set()
    for fault in find_faults(case):
        if fault.outcome is Outcome.FAIL:
            failing.add((fault.subject, find_mismatched_framework(fault.entry, fault.problem)))

    for build in case.builds.values():
        for framework, stamp in build.stamps.items():
            installed = _installed_version(case, framework)
            if not installed or (build.framework, framework) in failing:
                continue

            if version_numbers(installed)[:3] != version_numbers(stamp)[:3]:
                yield _report_stamp(build, framework, installed)


def _report_stamp(build: Build, framework: str, installed: str) -> Finding:
    package = build.framework
    stamp = build.stamps[framework]

    return finding(
        subject=f"{package} for {framework}",
        outcome=Outcome.WARN,
        message=f"{package} was built with {framework} {stamp}, and {installed} is installed.",
        evidence=[line("stamp", text) for text in build.evidence],
        fix=f"Rebuild {package} against {framework} {installed}, or install {framework} {stamp}.",
        subjects=[package],
        packages=[framework],
    )
