"""Keeps the application's import statements and variables, for the real imports of tier exec."""

from __future__ import annotations

from envcheck.core.frameworks.registry import BY_PACKAGE
from envcheck.core.job.events import Import, SetVariable
from envcheck.core.job_statements import ImportStatement, JobStatements
from envcheck.core.redaction.values import find_secrets_in_variable

# All of them must fit into one argument of the probe.
MAX_STATEMENTS = 400
MAX_VARIABLES = 20


class StatementKeeper:
    """Follows one process of the job."""

    def __init__(self, kept: JobStatements) -> None:
        self._kept = kept
        self._variables: dict[str, str | None] = {}  # that it has set so far

    def set_variable(self, event: SetVariable) -> None:
        self._variables[event.name] = event.value

    def has_unknown_setting(self, package: str) -> bool:
        """Return whether a variable of a package, such as KERAS_BACKEND, has an unknown value.

        It may decide what the package imports. A framework's variables never do.
        """
        unknown = [name for name, value in self._variables.items() if value is None]
        prefix = f"{package.upper()}_"
        return package not in BY_PACKAGE and any(name.startswith(prefix) for name in unknown)

    def keep_variables(self) -> None:
        """Have the real imports run with what has been set so far, but for secrets."""
        kept = self._kept.variables
        for name, value in self._variables.items():
            if value is None or "\0" in value or not name.isidentifier():
                continue
            if len(kept) < MAX_VARIABLES and not find_secrets_in_variable(name, value):
                kept.setdefault(name, value)

    def keep_import(self, path: str, statement: Import, *, is_in_stdlib: bool) -> None:
        """Keep a statement of a file, once for each name or submodule that it takes."""
        kept = self._kept.imports
        needed_by = f"{path}:{statement.line}"

        for name in statement.names or ("",):
            single = ImportStatement(statement.module, name, needed_by, is_in_stdlib)
            if "." in single.full_name and len(kept) < MAX_STATEMENTS:
                kept.setdefault(single.text, single)
