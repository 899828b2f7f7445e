"""What is gathered while the application's files are read."""

from __future__ import annotations

from dataclasses import dataclass, field

from envcheck.core.facts.job import StartProblem
from envcheck.core.job_statements import JobStatements


@dataclass
class Application:
    """What was learned from the application's files, over all the Python steps of a job."""

    imports: dict[str, None] = field(default_factory=dict)  # as an ordered set, like the next
    optional_imports: dict[str, None] = field(default_factory=dict)
    native_imports: dict[str, None] = field(default_factory=dict)
    packages: dict[str, None] = field(default_factory=dict)  # its own top-level modules
    sources: dict[str, None] = field(default_factory=dict)
    patched_names: dict[str, None] = field(default_factory=dict)
    replaced_modules: dict[str, None] = field(default_factory=dict)
    statements: JobStatements = field(default_factory=JobStatements)
    problems: list[StartProblem] = field(default_factory=list)
    unparsed: list[str] = field(default_factory=list)  # each file, with the reason
    is_too_large: bool = False
    is_open_ended: bool = False  # it may run code that was not read
    bytes_read: int = 0
