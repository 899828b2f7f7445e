"""How pytest's run ended, as the child reports it to the command."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from enum import Enum


class Ending(str, Enum):
    """The ways in which a run of pytest can end."""

    PASSED = "passed"  # nothing failed but findings
    FAILED = "failed"  # a test failed, or a failing finding kept it from running
    BROKEN = "broken"  # the tests that were named did not all run
    REFUSED = "refused"  # the arguments are wrong
    INTERRUPTED = "interrupted"


@dataclass(frozen=True)
class TestRun:
    """The result of a run of pytest."""

    ending: Ending
    problem: str = ""  # why it is broken
    junit: str | None = None  # as pytest wrote it
    traceback: str = ""  # of the exception behind `problem`, for --debug

    @property
    def passed(self) -> bool:
        return self.ending is Ending.PASSED

    def to_json(self) -> str:
        """Return the result as the child writes it."""
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> TestRun | None:
        """Return the result, or None if the child did not get to write one."""
        try:
            fields = json.loads(text)
            return cls(
                ending=Ending(fields["ending"]),
                problem=fields["problem"],
                junit=fields["junit"],
                traceback=fields["traceback"],
            )
        except (ValueError, KeyError):
            return None
