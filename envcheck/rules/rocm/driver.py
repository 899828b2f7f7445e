"""The rule that each host's amdgpu driver should support the target's ROCm."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from envcheck.core.facts.components import Installation
from envcheck.core.findings import Finding, Outcome, best, line, worst
from envcheck.core.subjects.rocm.data import RELEASES_BY_DRIVER, ROCM_RELEASES
from envcheck.core.version import version_numbers
from envcheck.matrix import Host
from envcheck.model.case import Case
from envcheck.model.components import effective_installations
from envcheck.model.rocm.kernels import loaded_kernels
from envcheck.model.wording import format_list
from envcheck.rules.engine.define import finding, rule

_LOOK_UP_FIX = "Check this combination in AMD's support matrix, and waive this finding."


class _Verdict(NamedTuple):
    outcome: Outcome
    message: str
    fix: str = ""


@rule("amdgpu-driver")
def amdgpu_driver(case: Case) -> Iterator[Finding]:
    """AMD does not support the target's ROCm on the amdgpu driver of a host.

    Cause: The two are further apart than AMD's table allows. Such a pair is untested and often
    works, so this is only a warning. A driver or a release that is not in the table is reported as
    unknown.

    Fix: Move the driver or ROCm into the range that the finding names. Specify a driver by the
    version of its package, such as 6.4 or 30.10, and not by the number in
    /sys/module/amdgpu/version.
    """
    copies, basis = effective_installations(case.facts, "rocm")

    # All the copies that load must fit. Among copies that nothing loads, one is enough.
    choose = worst if basis == "loaded" else best

    for host in case.hosts("rocm"):
        if not host.driver:
            continue

        if copies:
            yield choose(_judge_copies(host, host.driver, copies))
        elif loaded_kernels(case):
            yield _report_unknown_rocm(host)
        elif case.facts.rocm is None:
            message = "Cannot determine which ROCm the target has: these facts do not cover it."
            fix = "Validate the target itself again."
            yield finding("rocm", Outcome.UNKNOWN, message, fix=fix, host=host)


def _report_unknown_rocm(host: Host) -> Finding:
    message = (
        f"Cannot determine whether amdgpu {host.driver} supports the target: "
        "its ROCm version is unknown."
    )
    unknown = finding("rocm", Outcome.UNKNOWN, message, fix=_LOOK_UP_FIX, host=host)
    return replace(unknown, declared=False)


def _judge_copies(host: Host, driver: str, copies: Sequence[Installation]) -> Iterator[Finding]:
    evidence = [
        line("ROCm", f"{copy.path}  {copy.version or '(version unknown)'}") for copy in copies
    ]

    for copy in copies:
        outcome, message, fix = _judge_pair(driver, copy.version)
        yield finding("rocm", outcome, message, evidence, fix=fix, host=host)


def _judge_pair(driver: str, version: str | None) -> _Verdict:
    """Return whether AMD supports this version of ROCm on this driver."""
    supported = RELEASES_BY_DRIVER.get(_format_release(version_numbers(driver)[:2]))
    if supported is None:
        return _explain_unlisted_driver(driver)

    release = version_numbers(version or "")[:2]
    doubt = f"Cannot determine whether amdgpu {driver} supports this ROCm"
    if len(release) < 2:
        return _Verdict(Outcome.UNKNOWN, f"{doubt}: its release is not known.", _LOOK_UP_FIX)
    if _format_release(release) not in ROCM_RELEASES and release > version_numbers(
        ROCM_RELEASES[0]
    ):
        message = f"{doubt}: ROCm {version} is not in envcheck's table."
        return _Verdict(Outcome.UNKNOWN, message, _LOOK_UP_FIX)

    if _is_within(release, supported):
        return _Verdict(Outcome.PASS, f"amdgpu {driver} supports ROCm {version}.")

    oldest, newest = supported
    message = (
        f"AMD supports ROCm {oldest} to {newest} on amdgpu {driver}, but not ROCm {version}. "
        "It may still work."
    )
    return _Verdict(Outcome.WARN, message, _suggest_supported_pair(release))


def _explain_unlisted_driver(driver: str) -> _Verdict:
    known = list(RELEASES_BY_DRIVER)
    message = (
        f"amdgpu {driver} is not in envcheck's table, which runs from {known[0]} to {known[-1]}."
    )
    fix = (
        "Specify the version of the driver's package, such as 6.4 or 30.10. If it is newer, "
        "leave the driver out."
    )
    return _Verdict(Outcome.UNKNOWN, message, fix)


def _suggest_supported_pair(release: tuple[int, ...]) -> str:
    drivers = [
        driver for driver, supported in RELEASES_BY_DRIVER.items() if _is_within(release, supported)
    ]
    if not drivers:
        return "Use a ROCm in that range."

    names = format_list(drivers, most=len(drivers))
    return f"Use a ROCm in that range, or a driver for this one: {names}."


def _is_within(release: tuple[int, ...], span: tuple[str, str]) -> bool:
    oldest, newest = span
    return version_numbers(oldest) <= release <= version_numbers(newest)


def _format_release(release: tuple[int, ...]) -> str:
    return ".".join(map(str, release))
