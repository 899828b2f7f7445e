"""The platforms of an image that were not judged."""

from collections.abc import Iterator

from envcheck.core.findings import Finding, Outcome
from envcheck.model.case import Case
from envcheck.model.wording import format_list
from envcheck.rules.engine.define import finding, rule

_MAX_PLATFORMS_SHOWN = 20


@rule("other-platforms")
def other_platforms(case: Case) -> Iterator[Finding]:
    """The image is also built for other platforms, which were not checked.

    Cause: Each platform of a multi-platform image has files of its own, and one run checks one
    platform: the one that `--platform` names, or else this machine's.

    Fix: Run once more with `--platform` for each platform that you deploy.
    """
    others = case.facts.other_platforms
    if not others:
        return

    platforms = format_list(others, _MAX_PLATFORMS_SHOWN)
    yield finding(
        subject="platforms",
        outcome=Outcome.SKIP,
        message=f"The image is also built for {platforms}. One run checks one --platform.",
        fix="Run again with --platform for each one that you deploy.",
    )
