"""Whether another rule already names the cause of something that was seen to fail, so that it gives one finding."""

from collections.abc import Callable, Iterable

from envcheck.core.findings import Finding, Outcome
from envcheck.rules.case import Case
from envcheck.rules.registry import RULES


def failure_of(case: Case, rules: Iterable[str], about: Callable[[str], bool] = bool) -> Finding | None:
    """The first failure of one of these rules on this very machine, whose subject `about` accepts.

    A rule that may be waived explains nothing: then the real run has the say.
    """
    waived = {waiver.rule for waiver in case.matrix.waive}
    elsewhere = {host.name for host in case.matrix.hosts.values() if host.source}
    findings = (found for name in rules if name not in waived for found in RULES[name].findings(case))
    failures = (found for found in findings if found.outcome is Outcome.FAIL and found.host not in elsewhere)
    return next((found for found in failures if about(found.subject)), None)
