"""A target about which nothing is known."""

from envcheck.core.findings import Finding, Outcome
from envcheck.model import rule_names
from envcheck.rules.engine.define import define_rule_without_check

TARGET_ERROR = define_rule_without_check(
    rule_names.TARGET_ERROR,
    """The target could not be inspected, so nothing is known about it.

    Cause: The image or container does not exist, the engine is not running, a node is down, saved
    facts are damaged, or the collector was killed. The exit status is 3, and no waiver applies.

    Fix: The message quotes the engine's error and says what to change.
    """,
)


def report_target_error(name: str, error: str) -> Finding:
    """Return the finding for a target that could not be inspected.

    The first line of `error` is the cause, and the rest is the fix.
    """
    cause, _, advice = error.partition("\n")
    return Finding(
        rule=TARGET_ERROR.name,
        subject=name,
        outcome=Outcome.UNKNOWN,
        message=cause,
        fix=" ".join(advice.splitlines()),
        declared=True,
        target=name,
    )
