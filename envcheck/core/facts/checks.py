"""What the matrix's own commands did."""

from __future__ import annotations

from dataclasses import dataclass

TIMED_OUT = (
    "did not end within"  # how stored facts start the error of a command that ran out of time
)


@dataclass(frozen=True)
class Checked:
    """Patterns are matched on the target, so that only the end of the output is kept."""

    name: str
    error: str = ""  # how it failed to start or to end well
    missing: tuple[str, ...] = ()  # patterns of `find`, and of `figures`, that nothing matched
    forbidden: tuple[str, ...] = ()  # text that a pattern of `forbid` matched
    values: tuple[str, ...] = ()  # that `distinct` matched
    output: tuple[str, ...] = ()  # its last lines
    seconds: float = 0.0

    @property
    def timed_out(self) -> bool:
        return self.error.startswith(TIMED_OUT)
