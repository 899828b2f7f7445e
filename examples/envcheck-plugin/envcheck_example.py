"""A site's own component and rule.

envcheck takes each that stands at the top level of this module.
"""

from collections.abc import Iterator

import envcheck
from envcheck import Case, Finding, Outcome, finding

# An in-house library that writes checkpoints. It holds a string such as "checkpoint library 3.2.1".
CHECKPOINT = envcheck.component(
    "checkpoint",
    "Checkpoint library",
    library="libcheckpoint",
    embedded=r"checkpoint library (\d+\.\d+\.\d+)",
)


@envcheck.rule("checkpoint-location")
def checkpoint_location(case: Case) -> Iterator[Finding]:
    """The checkpoint library is not the site's own build.

    Cause: Only the build in /opt/site knows the cluster's file system, and another copy wins the
    search.

    Fix: Remove the other copy, or put /opt/site/lib first on LD_LIBRARY_PATH.
    """
    copies = envcheck.copies(case.facts, "checkpoint")
    if copies is None:
        message = "The checkpoint library could not be looked for."
        yield finding("libcheckpoint", Outcome.UNKNOWN, message, fix="Make every folder readable.")
    for copy in copies or ():
        if copy.path.startswith("/opt/site/"):
            yield finding("libcheckpoint", Outcome.PASS, f"{copy.path} is the site's build.")
        else:
            fix = f"Remove {copy.path}, or put /opt/site/lib first on LD_LIBRARY_PATH."
            yield finding(
                "libcheckpoint", Outcome.FAIL, f"{copy.path} is not the site's build.", fix=fix
            )
