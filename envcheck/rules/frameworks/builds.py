"""Extensions that were built for another release of their framework."""

from collections.abc import Iterator

from envcheck.core.findings import Evidence, Finding, Outcome, file_line, line
from envcheck.core.version import numbers
from envcheck.model.case import Case
from envcheck.model.wording import base
from envcheck.rules.engine.define import finding, rule
from envcheck.rules.engine.tags import Tag
from envcheck.rules.loader.fault_findings import grouped, report
from envcheck.rules.loader.faults import Fault, built_for_other, faults
from envcheck.rules.loader.symbols import abi_flag, lack, lack_evidence, string_abi


def _installed(case: Case, name: str) -> str:
    component = case.facts.components.get(name)
    return (
        next((copy.version or "" for copy in component.installations if copy.default), "")
        if component
        else ""
    )


@rule("torch-extension", tags=[Tag.LOADING])
def torch_extension(case: Case) -> Iterator[Finding]:
    """An extension was built for another torch, or TensorFlow, than the one installed.

    Cause: torch's C++ interface changes with each release, with the C++ string ABI, and between CPU and GPU
    builds. The extension is resolved against what `import torch` loads, even if its package loads it late.

    Fix: Rebuild or reinstall the extension after torch, with `--no-build-isolation --no-cache-dir`.
    """

    def wording(case: Case, group: list[Fault]) -> tuple[str, list[Evidence], str]:
        problem, package = group[0].problem, group[0].entry.package
        framework = built_for_other(group[0].entry, problem)
        installed = f"{framework} {_installed(case, framework)}".strip()
        flags = "--force-reinstall --no-deps --no-build-isolation --no-cache-dir"
        rebuild = f"Rebuild {package} against {installed} (pip install {flags})"
        stamp = case.builds[package].stamps.get(framework) if package in case.builds else None
        if problem.kind == "missing":
            message = (
                f"{group[0].effect}: {base(problem.consumer)} needs {problem.name}, "
                f"which this build of {installed} does not have."
            )
            return (
                message,
                [file_line("needs it", problem.consumer)],
                f"Install the {framework} build that {package} was made for, or a {package} for this one.",
            )
        if problem.string_abi:
            return (
                f"{lack(case, group[0])} {string_abi(problem)}",
                lack_evidence(case, problem),
                f"{rebuild}, with {abi_flag(problem)}.",
            )
        built = f"{framework} {stamp}" if stamp else f"another {framework} release"
        message = f"{lack(case, group[0])} It was built for {built}, and {installed} is installed."
        return (
            message,
            lack_evidence(case, problem),
            f"{rebuild}, or install the {framework} that it was built for.",
        )

    yield from report(case, grouped(case, "torch-extension"), wording)


@rule("build-stamp")
def build_stamp(case: Case) -> Iterator[Finding]:
    """A package records that it was built with another release of its framework.

    Cause: The framework was upgraded after Horovod or pyrannc was compiled. Symbols that resolve do not
    prove that structures have the same layout, so this warns; a symbol that is missing fails by its own rule.

    Fix: Rebuild the package against the framework that is installed.
    """
    failing = {
        (f.subject, built_for_other(f.entry, f.problem))
        for f in faults(case)
        if f.outcome is Outcome.FAIL
    }
    for build in case.builds.values():
        for framework, stamp in build.stamps.items():
            installed = _installed(case, framework)
            if (
                installed
                and numbers(installed)[:3] != numbers(stamp)[:3]
                and (build.framework, framework) not in failing
            ):
                message = f"{build.framework} was built with {framework} {stamp}, and {installed} is installed."
                fix = f"Rebuild {build.framework} against {framework} {installed}, or install {framework} {stamp}."
                yield finding(
                    f"{build.framework} for {framework}",
                    Outcome.WARN,
                    message,
                    [line("stamp", e) for e in build.evidence],
                    fix,
                    subjects=[build.framework],
                    packages=[framework],
                )
