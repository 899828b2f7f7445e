"""Libraries that were linked against another verbs stack."""

from collections.abc import Iterator

from envcheck.core.facts.rdma import Consumer
from envcheck.core.findings import Finding, Outcome, line
from envcheck.core.subjects.rdma.data import FABRICS
from envcheck.model.case import Case
from envcheck.model.wording import base, listed
from envcheck.rules.engine.define import finding
from envcheck.rules.loader.faults import faults
from envcheck.rules.rdma.route import of_problem


def judge_consumers(case: Case) -> Iterator[Finding]:
    """One finding for each library that lacks something, unless an entry point already fails on it."""
    fabric = FABRICS.get(case.matrix.fabric or "")
    reported = {fault.problem.name for fault in faults(case) if fault.problem.kind == "version"}
    groups: dict[str, list[Consumer]] = {}
    for consumer in sorted(
        case.facts.rdma.consumers if case.facts.rdma else (), key=lambda each: not each.transport
    ):
        if consumer.problems[0].name not in reported:
            groups.setdefault(consumer.problems[0].name, []).append(consumer)
    for name, (first, *others) in groups.items():
        cause = of_problem(case, first.problems[0])
        evidence = [
            *cause.evidence,
            *([line("also", listed([base(each.path) for each in others]))] if others else []),
        ]
        if fabric and not fabric.libfabric and first.transport:
            message = f"What uses {base(first.path)} for {fabric.title} would silently fall back to TCP: {cause.text}."
            yield finding(name, Outcome.FAIL, message, evidence, cause.fix, declared=True)
        else:
            message = (
                f"{cause.text}. No entry point loads it, but whatever opens it later will fail to."
            )
            yield finding(name, Outcome.WARN, message, evidence, cause.fix)
