"""The rules of `health`, and what explains each. `validate` publishes rules of the same names."""

from __future__ import annotations

import os
import sys
from dataclasses import replace
from typing import Callable, Iterable, NamedTuple, NoReturn

from envcheck.core.engine import Causes, Evaluation, Registry, Rule, with_subject
from envcheck.core.findings import Finding, Outcome
from envcheck.core.health import cuda_version as fit
from envcheck.core.health import devices, gpus, machine
from envcheck.core.health.nvlink import check_nvlink
from envcheck.core.health.probing import Timeouts
from envcheck.core.health.records import VENDORS, Driver, Expected, Node

NodeCheck = Callable[[Node, Expected], Iterable[Finding]]


class LiveCase(NamedTuple):
    node: Node
    expected: Expected
    driver: Driver | None  # that of the job's GPUs, if it has any
    kernel_timeouts: Timeouts | None  # None without --kernel


def evaluate_live_case(case: LiveCase) -> list[Finding]:
    """Return the findings on the live machine, with the waivers applied."""

    def may_explain(finding: Finding) -> bool:
        return is_unhealthy(_apply_waivers(finding, case.expected))

    evaluation = Evaluation(RULES, case, may_explain=may_explain, on_error=_reraise)
    return [_apply_waivers(finding, case.expected) for finding in evaluation.all_findings()]


def is_unhealthy(finding: Finding) -> bool:
    # A driver that could not be asked is not a healthy one, whatever the matrix says.
    if finding.rule == "gpu-driver" and finding.outcome is Outcome.UNKNOWN:
        return True
    return finding.blocks()


def _apply_waivers(finding: Finding, expected: Expected) -> Finding:
    """Return the finding, waived if a waiver matches it.

    Expiry is ignored, because a date must not restart every container of a fleet.
    """
    if finding.outcome not in (Outcome.FAIL, Outcome.WARN, Outcome.UNKNOWN):
        return finding

    for rule, pattern in expected.waive:
        if rule != finding.rule:
            continue

        from fnmatch import fnmatchcase  # most checks never need it

        if pattern is None or pattern == finding.subject or fnmatchcase(finding.subject, pattern):
            return replace(finding, outcome=Outcome.WAIVED)

    return finding


def _reraise(rule: Rule, error: BaseException) -> NoReturn:
    """Leave a rule's error to the command, which turns any error into its one line."""
    raise error


def _on_node(check: NodeCheck) -> Callable[[LiveCase], Iterable[Finding]]:
    return lambda case: check(case.node, case.expected)


def _unless_gpus_are_denied(check: NodeCheck) -> Callable[[LiveCase, Causes], Iterable[Finding]]:
    """Return a check that is skipped if the job may not open its GPUs' device files.

    Such a job is refused by the driver, or is shown too few GPUs.
    """

    def run(case: LiveCase, causes: Causes) -> Iterable[Finding]:
        if causes.first_failure(about=with_subject(*VENDORS)):
            return []
        return check(case.node, case.expected)

    return run


def _check_device_access(case: LiveCase) -> Iterable[Finding]:
    findings = devices.check_device_access(case.node, case.expected)
    if case.expected.fabric:
        return findings

    # An adapter counts only if the matrix declares a fabric.
    return [finding for finding in findings if finding.subject in VENDORS]


def _check_gpu_missing(case: LiveCase, causes: Causes) -> Iterable[Finding]:
    if causes.first_failure("device-access", about=with_subject(*VENDORS)):
        return []

    driver_findings = causes.findings("driver-mismatch", "gpu-driver")
    if any(finding.outcome in (Outcome.FAIL, Outcome.UNKNOWN) for finding in driver_findings):
        return []

    if case.expected.accelerator == "none" or gpus.list_visible_gpus(case.node, case.expected):
        return []
    return [_report_no_gpu(case.node, case.expected)]


def _report_no_gpu(node: Node, expected: Expected) -> Finding:
    drivers = gpus.select_drivers(node, expected)

    if any(driver.gpus and driver.selection for driver in drivers):
        fix = (
            "List each of the job's GPUs once, by its index or an unambiguous UUID, "
            "or unset the variable."
        )
    else:
        fix = (
            'Give the container its GPUs, or if it needs none, set accelerator = "none" in the '
            "matrix."
        )

    return Finding(
        rule="gpu-missing",
        subject=expected.accelerator or "gpu",
        outcome=Outcome.FAIL,
        message=f"There is no GPU: {_explain_no_gpu(drivers)}.",
        fix=fix,
    )


def _explain_no_gpu(drivers: list[Driver]) -> str:
    reasons = []
    for driver in drivers:
        why_hidden = gpus.explain_hidden_gpus(driver)
        if why_hidden:
            reasons += why_hidden
        elif driver.detail:
            reasons.append(driver.detail)

    if reasons:
        return "; ".join(reasons)
    if drivers[0].state == "answered":
        return "the driver lists none"
    return "/dev/kfd reports none"


def _check_driver_version(case: LiveCase) -> Iterable[Finding]:
    if case.driver is None or case.driver.stack != "cuda":
        return []

    needed, basis = fit.detect_image_cuda(case.expected, os.environ, sys.path)
    return fit.check_driver_runs_cuda(case.driver, needed, basis)


def _check_fabric_ports(case: LiveCase) -> Iterable[Finding]:
    if not case.expected.fabric:
        return []

    hca = machine.read_nccl_setting("NCCL_IB_HCA", os.environ)
    return devices.check_fabric_ports(case.node, case.expected, hca)


def _check_gpu_kernel(case: LiveCase, causes: Causes) -> Iterable[Finding]:
    if case.kernel_timeouts is None or case.driver is None or causes.first_failure():
        return []

    # It is imported here because it brings in much that is otherwise not needed.
    from envcheck.core.health.kernel import run_kernel

    cwd = machine.choose_working_directory()
    return run_kernel(case.driver.stack, case.expected.rocm_wheels, cwd, case.kernel_timeouts)


_PASSIVE_RULES = (
    Rule("device-access", _check_device_access),
    Rule("driver-mismatch", _on_node(gpus.check_driver_matches)),
    Rule(
        "gpu-driver",
        _unless_gpus_are_denied(gpus.check_driver_answers),
        explained_by=("device-access",),
    ),
    Rule("gpu-state", _on_node(gpus.check_gpu_state)),
    Rule(
        "gpu-count", _unless_gpus_are_denied(gpus.check_gpu_count), explained_by=("device-access",)
    ),
    Rule("nvlink", _on_node(check_nvlink)),
    Rule(
        "gpu-missing",
        _check_gpu_missing,
        explained_by=("device-access", "driver-mismatch", "gpu-driver"),
    ),
    Rule("driver-version", _check_driver_version),
    Rule("fabric-ports", _check_fabric_ports),
)
# A kernel is run only if every other rule finds the node healthy.
_KERNEL_RULE = Rule(
    "gpu-kernel", _check_gpu_kernel, explained_by=tuple(rule.name for rule in _PASSIVE_RULES)
)
RULES = Registry([*_PASSIVE_RULES, _KERNEL_RULE])
