"""Keeps the application's import statements and variables, for the real imports of tier exec."""

from __future__ import annotations

import re

from envcheck.core.job.events import Import, SetVariable
from envcheck.core.job_statements import ImportStatement, JobStatements
from envcheck.core.redaction.values import find_secrets_in_variable

# All of them must fit into one argument of the probe.
MAX_STATEMENTS = 400
MAX_VARIABLES = 20

_CHOOSES_A_BACKEND = r"_?(\w*BACKEND|PLATFORM|GL|API)"  # after the name of a package


class StatementKeeper:
    """Follows one process of the job."""

    def __init__(self, kept: JobStatements) -> None:
        self._kept = kept
        self._variables: dict[str, str | None] = {}  # that it has set so far

    def set_variable(self, event: SetVariable) -> None:
        if not event.is_default or event.name not in self._variables:
            self._variables[event.name] = event.value

    def has_unknown_backend(self, package: str) -> bool:
        """Return whether a variable such as KERAS_BACKEND has a value that cannot be worked out."""
        pattern = re.compile(re.escape(package.upper()) + _CHOOSES_A_BACKEND)
        unknown = [name for name, value in self._variables.items() if value is None]
        return any(map(pattern.fullmatch, unknown))

    def keep_variables(self, package: str) -> None:
        """Have a package's real import run with what has been set so far, but for secrets."""
        usable: dict[str, str] = {}
        for name, value in self._variables.items():
            if value is None or "\0" in value or not name.isidentifier():
                continue
            if len(usable) < MAX_VARIABLES and not find_secrets_in_variable(name, value):
                usable[name] = value

        self._kept.variables.setdefault(package, usable)

    def keep_import(self, path: str, statement: Import, *, is_in_stdlib: bool) -> None:
        """Keep a statement of a file, once for each name or submodule that it takes."""
        kept = self._kept.imports
        needed_by = f"{path}:{statement.line}"

        for name in statement.names or ("",):
            single = ImportStatement(statement.module, name, needed_by, is_in_stdlib)
            if "." in single.full_name and len(kept) < MAX_STATEMENTS:
                kept.setdefault(single.text, single)
