"""The amdgpu driver of a host against the target's ROCm."""

from collections.abc import Iterator
from dataclasses import replace

from envcheck.core.findings import Finding, Outcome, line
from envcheck.core.subjects.rocm.data import DRIVERS, ROCM_RELEASES
from envcheck.core.version import numbers
from envcheck.model.case import Case
from envcheck.model.components import effective_installations
from envcheck.model.rocm.kernels import loaded_kernels
from envcheck.model.wording import listed
from envcheck.rules.engine.define import finding, rule


@rule("amdgpu-driver")
def amdgpu_driver(case: Case) -> Iterator[Finding]:
    """AMD does not support the target's ROCm on the amdgpu driver of a host.

    Cause: The two are further apart than AMD's table allows. Such a pair is untested and often works, so
    this only warns. A driver or a release that the table lacks is unknown.

    Fix: Move the driver or ROCm into the range that the finding names. State a driver by the version of
    its package, such as 6.4 or 30.10, and not by the number in /sys/module/amdgpu/version.
    """
    copies, basis = effective_installations(case.facts, "rocm")
    evidence = [
        line("ROCm", f"{copy.path}  {copy.version or '(version unknown)'}") for copy in copies
    ]
    for host in case.hosts("rocm"):
        if host.driver and copies:
            answers = [_supported(host.driver, copy.version) for copy in copies]
            choose = (
                min if basis == "loaded" else max
            )  # all that load must fit, and of the rest any one
            outcome, message, fix = choose(answers, key=lambda answer: answer[0].rank)
            yield finding("rocm", outcome, message, evidence, fix, host=host)
        elif host.driver and loaded_kernels(case):
            message = f"Whether amdgpu {host.driver} supports the target cannot be told: nothing says which ROCm it has."
            fix = "Look the pair up in AMD's support matrix, and waive this."
            yield replace(
                finding("rocm", Outcome.UNKNOWN, message, (), fix, host=host), declared=False
            )
        elif host.driver and case.facts.rocm is None:
            message = "Which ROCm the target has cannot be told: these facts do not cover it."
            yield finding(
                "rocm", Outcome.UNKNOWN, message, (), "Validate the target itself again.", host=host
            )


def _supported(driver: str, version: str | None) -> tuple[Outcome, str, str]:
    release = numbers(version or "")[:2]
    span = DRIVERS.get(_spell(numbers(driver)[:2]))
    if span is None:
        message = f"amdgpu {driver} is not in envcheck's table, which runs from {next(iter(DRIVERS))} to {[*DRIVERS][-1]}."
        fix = "State the version of the driver's package, such as 6.4 or 30.10. If it is newer, leave the driver out."
        return Outcome.UNKNOWN, message, fix
    if len(release) < 2 or (
        _spell(release) not in ROCM_RELEASES and release > numbers(ROCM_RELEASES[0])
    ):
        what = (
            f"ROCm {version} is not in envcheck's table"
            if len(release) == 2
            else "its release is not known"
        )
        message = f"Whether amdgpu {driver} supports this ROCm cannot be told: {what}."
        return Outcome.UNKNOWN, message, "Look the pair up in AMD's support matrix, and waive this."
    if _within(release, span):
        return Outcome.PASS, f"amdgpu {driver} supports ROCm {version}.", ""
    fitting = [name for name, other in DRIVERS.items() if _within(release, other)]
    message = f"AMD supports ROCm {span[0]} to {span[1]} on amdgpu {driver}, and not ROCm {version}. It may still work."
    drivers = f", or a driver for this one: {listed(fitting, len(fitting))}" if fitting else ""
    return Outcome.WARN, message, f"Use a ROCm in that range{drivers}."


def _within(release: tuple[int, ...], span: tuple[str, str]) -> bool:
    return numbers(span[0]) <= release <= numbers(span[1])


def _spell(parts: tuple[int, ...]) -> str:
    return ".".join(map(str, parts))
