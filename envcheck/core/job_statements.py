"""What the application's own files ask of a real import, beyond the names of the modules.

None of this is kept in the facts, since a variable's value may be private.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple


class ImportStatement(NamedTuple):
    """`import module`, or `from module import name`, which the job runs without condition."""

    module: str
    name: str
    needed_by: str  # the file and line
    is_in_stdlib: bool

    @property
    def full_name(self) -> str:
        return f"{self.module}.{self.name}" if self.name else self.module

    @property
    def text(self) -> str:
        return f"from {self.module} import {self.name}" if self.name else f"import {self.module}"


@dataclass
class JobStatements:
    imports: dict[str, ImportStatement] = field(default_factory=dict)  # by their text
    # The variables that the application sets before one of its third-party imports
    variables: dict[str, str] = field(default_factory=dict)
