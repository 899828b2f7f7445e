"""Judge the libraries that were linked against another verbs stack."""

from collections.abc import Iterator

from envcheck.core.facts.rdma import Consumer
from envcheck.core.findings import Finding, Outcome, line
from envcheck.model.case import Case
from envcheck.model.wording import base_name, format_list
from envcheck.rules.engine.define import finding
from envcheck.rules.loader.faults import find_faults
from envcheck.rules.rdma.obstacles import explain_problem
from envcheck.rules.rdma.route import get_fabric


def judge_consumers(case: Case) -> Iterator[Finding]:
    """Yield a finding for each verbs library that lacks something that its consumers need.

    A library on which an entry point already fails is left to the loader's rules.
    """
    if case.facts.rdma is None:
        return

    reported = {
        fault.problem.name for fault in find_faults(case) if fault.problem.kind == "version"
    }
    transports_first = sorted(
        case.facts.rdma.consumers, key=lambda consumer: not consumer.transport
    )

    by_library: dict[str, list[Consumer]] = {}
    for consumer in transports_first:
        library = consumer.problems[0].name
        if library not in reported:
            by_library.setdefault(library, []).append(consumer)

    for library, consumers in by_library.items():
        yield _report_consumers(case, library, consumers)


def _report_consumers(case: Case, library: str, consumers: list[Consumer]) -> Finding:
    first, *others = consumers
    obstacle = explain_problem(case, first.problems[0])

    evidence = list(obstacle.evidence)
    if others:
        evidence.append(line("affects", format_list([base_name(other.path) for other in others])))

    fabric = get_fabric(case)
    if fabric and not fabric.libfabric and first.transport:
        message = (
            f"Anything that uses {base_name(first.path)} for {fabric.title} would silently fall "
            f"back to TCP: {obstacle.clause}."
        )
        return finding(library, Outcome.FAIL, message, evidence, fix=obstacle.fix, declared=True)

    message = (
        f"{obstacle.clause}. No entry point loads it, "
        "but anything that opens it later will fail to load it."
    )
    return finding(library, Outcome.WARN, message, evidence, fix=obstacle.fix)
