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
    # For each third-party package, in order, the variables that are set before it is imported
    variables: dict[str, dict[str, str]] = field(default_factory=dict)
    # What the job puts on sys.path, before and after the interpreter's own entries
    first_directories: list[str] = field(default_factory=list)
    last_directories: list[str] = field(default_factory=list)
    own_directories: list[str] = field(default_factory=list)  # those of the application's modules
