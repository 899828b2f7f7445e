"""What becomes of an exception in a rule."""

import logging
import traceback
from collections.abc import Callable, Iterable
from dataclasses import replace

from envcheck.core.engine import Rule, run_guarded
from envcheck.core.findings import Finding, Outcome
from envcheck.rules.engine.define import finding

log = logging.getLogger(__name__)

RAISED = "raised"  # the code of a finding that stands for a rule's exception


def report_error(rule: Rule, error: BaseException) -> Finding:
    """Return the `unknown` that takes the place of a rule's verdict. It fails the run."""
    log.debug("The rule %s raised an exception", rule.name, exc_info=error)

    if rule.plugin:
        subject = "plugin"
        fix = f"Fix or uninstall {rule.plugin}."
    else:
        subject = "envcheck"
        fix = "This is a bug in envcheck. Please report it, with the traceback that --debug prints."

    message = f"The rule {rule.name} did not finish: it raised {describe_error(error)}."
    return replace(finding(subject, Outcome.UNKNOWN, message, fix=fix, declared=True), code=RAISED)


def raise_unless_plugin(rule: Rule, error: BaseException) -> Finding:
    """Handle a rule's error on saved facts, by raising it again unless the rule is a plugin's.

    The facts may have been edited, which the caller reports for the whole file.
    """
    if not rule.plugin:
        raise error
    return report_error(rule, error)


def run_rule(rule: Rule, check: Callable[[], Iterable[Finding]]) -> list[Finding]:
    """Return the findings for a rule that has no check of its own, guarded like any other rule."""
    return run_guarded(rule, check, report_error)


def describe_error(error: BaseException) -> str:
    """Return an exception in one line, with its last frame outside envcheck and importlib."""
    location = ""
    for frame, line_number in traceback.walk_tb(error.__traceback__):
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package not in ("envcheck", "importlib"):
            location = f" ({frame.f_code.co_filename}:{line_number})"

    text = f"{type(error).__name__}: {error}{location}"
    return " ".join(text.split())
