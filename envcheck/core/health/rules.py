"""The rules of `health`, and what explains each. `validate` publishes rules of the same names."""

from __future__ import annotations

import os
import sys
from dataclasses import replace
from typing import Callable, Iterable, NamedTuple, NoReturn

from envcheck.core.engine import Causes, Evaluation, Registry, Rule, with_subject
from envcheck.core.findings import Finding, Outcome
from envcheck.core.health import devices, fit, gpus, machine
from envcheck.core.health.nvlink import nvlink
from envcheck.core.health.probing import Timeouts
from envcheck.core.health.records import VENDORS, Driver, Expected, Node

NodeCheck = Callable[[Node, Expected], Iterable[Finding]]


class LiveCase(NamedTuple):
    node: Node
    expected: Expected
    driver: Driver | None  # that of the job's GPUs, if it has any
    kernel_timeouts: Timeouts | None  # None without --kernel


def judge(case: LiveCase) -> list[Finding]:
    """Return the findings on the live machine, with the waivers applied."""

    def may_explain(finding: Finding) -> bool:
        return is_unhealthy(_waived(finding, case.expected))

    evaluation = Evaluation(RULES, case, may_explain=may_explain, on_error=_raise)
    return [_waived(finding, case.expected) for finding in evaluation.all_findings()]


def is_unhealthy(found: Finding) -> bool:
    """A driver that could not be asked is no healthy one, whatever the matrix says."""
    return found.blocks() or (found.rule == "gpu-driver" and found.outcome is Outcome.UNKNOWN)


def _raise(rule: Rule, error: BaseException) -> NoReturn:
    """The command turns any error into its one line."""
    raise error


def _on_node(check: NodeCheck) -> Callable[[LiveCase], Iterable[Finding]]:
    return lambda case: check(case.node, case.expected)


def _unless_gpus_are_closed(check: NodeCheck) -> Callable[[LiveCase, Causes], Iterable[Finding]]:
    """A job that may not open its GPUs' device files is refused by the driver, or is shown too few GPUs."""

    def run(case: LiveCase, causes: Causes) -> Iterable[Finding]:
        if causes.first_failure(about=with_subject(*VENDORS)):
            return []
        return check(case.node, case.expected)

    return run


def _device_access(case: LiveCase) -> Iterable[Finding]:
    """An adapter counts only if the matrix declares a fabric."""
    findings = devices.device_access(case.node, case.expected)
    return [finding for finding in findings if case.expected.fabric or finding.subject in VENDORS]


def _gpu_missing(case: LiveCase, causes: Causes) -> Iterable[Finding]:
    if causes.first_failure("device-access", about=with_subject(*VENDORS)):
        return []

    of_driver = causes.findings("driver-mismatch", "gpu-driver")
    if any(finding.outcome in (Outcome.FAIL, Outcome.UNKNOWN) for finding in of_driver):
        return []

    return _missing(case.node, case.expected)


def _driver_version(case: LiveCase) -> Iterable[Finding]:
    if case.driver is None or case.driver.stack != "cuda":
        return []

    needed, basis = fit.cuda_used(case.expected, os.environ, sys.path)
    return fit.driver_fits(case.driver, needed, basis)


def _fabric_ports(case: LiveCase) -> Iterable[Finding]:
    if not case.expected.fabric:
        return []
    return devices.fabric_ports(
        case.node, case.expected, machine.nccl_setting("NCCL_IB_HCA", os.environ)
    )


def _gpu_kernel(case: LiveCase, causes: Causes) -> Iterable[Finding]:
    if case.kernel_timeouts is None or case.driver is None or causes.first_failure():
        return []

    from envcheck.core.health.kernel import (
        run_kernel,  # it brings in much that is otherwise not needed
    )

    return run_kernel(
        case.driver.stack,
        case.expected.rocm_wheels,
        machine.working_directory(),
        case.kernel_timeouts,
    )


def _missing(node: Node, expected: Expected) -> list[Finding]:
    if expected.accelerator == "none" or gpus.used(node, expected):
        return []
    asked = gpus.relevant(node, expected)
    reasons = [
        reason for each in asked for reason in (gpus.hidden(each) or [each.detail]) if reason
    ]
    reasons = reasons or [
        "the driver lists none" if asked[0].state == "answered" else "/dev/kfd gives none"
    ]
    fix = (
        'Give the container its GPUs, or if it needs none, set accelerator = "none" in the matrix.'
    )
    if any(driver.gpus and driver.selection for driver in asked):
        fix = "List each of the job's GPUs once, by its number or a UUID that fits no other, or unset the variable."
    message = f"There is no GPU: {'; '.join(reasons)}."
    return [Finding("gpu-missing", expected.accelerator or "gpu", Outcome.FAIL, message, (), fix)]


def _waived(found: Finding, expected: Expected) -> Finding:
    """Expiry is ignored: a date must not restart every container of a fleet."""
    subjects = [subject for rule, subject in expected.waive if rule == found.rule]
    if subjects and found.outcome in (Outcome.FAIL, Outcome.WARN, Outcome.UNKNOWN):
        from fnmatch import fnmatchcase

        if any(
            each in (None, found.subject) or fnmatchcase(found.subject, each or "")
            for each in subjects
        ):
            return replace(found, outcome=Outcome.WAIVED)
    return found


_WITHOUT_KERNEL = (
    Rule("device-access", _device_access),
    Rule("driver-mismatch", _on_node(gpus.driver_matches)),
    Rule(
        "gpu-driver", _unless_gpus_are_closed(gpus.driver_answers), explained_by=("device-access",)
    ),
    Rule("gpu-state", _on_node(gpus.gpu_state)),
    Rule("gpu-count", _unless_gpus_are_closed(gpus.gpu_count), explained_by=("device-access",)),
    Rule("nvlink", _on_node(nvlink)),
    Rule(
        "gpu-missing", _gpu_missing, explained_by=("device-access", "driver-mismatch", "gpu-driver")
    ),
    Rule("driver-version", _driver_version),
    Rule("fabric-ports", _fabric_ports),
)
_KERNEL = Rule("gpu-kernel", _gpu_kernel, explained_by=tuple(rule.name for rule in _WITHOUT_KERNEL))
RULES = Registry([*_WITHOUT_KERNEL, _KERNEL])
