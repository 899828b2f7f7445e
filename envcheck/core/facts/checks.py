"""The results of the commands that a matrix defines as checks."""

from __future__ import annotations

from dataclasses import dataclass

# How the stored error starts, for a command that ran out of time
TIMED_OUT = "did not end within"


@dataclass(frozen=True)
class Checked:
    """The result of one of the matrix's own commands.

    Patterns are matched on the target, so that only the end of the output has to be kept.
    """

    name: str
    error: str = ""  # why it did not start, or how it failed
    missing: tuple[str, ...] = ()  # patterns of `find`, and of `figures`, that nothing matched
    forbidden: tuple[str, ...] = ()  # text that a pattern of `forbid` matched
    values: tuple[str, ...] = ()  # the texts that `distinct` matched
    output: tuple[str, ...] = ()  # its last lines
    seconds: float = 0.0

    @property
    def timed_out(self) -> bool:
        return self.error.startswith(TIMED_OUT)
