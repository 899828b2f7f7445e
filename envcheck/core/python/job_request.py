"""What a probe is told of the application, so that its imports run as in the job."""

from __future__ import annotations

from typing import Sequence

from envcheck.core.context import TargetContext
from envcheck.core.job_statements import ImportStatement
from envcheck.core.python.import_statements import list_with_parents


def describe_setup(context: TargetContext, modules: Sequence[str]) -> dict[str, object]:
    """Return the directories and the variables with which some modules are imported."""
    statements = context.statements
    at_last = next(reversed(list(statements.variables.values())), {})

    variables = {}
    already_set: dict[str, str] = {}
    for module in modules:
        wanted = statements.variables.get(module.partition(".")[0], at_last)
        variables[module] = dict(wanted.items() - already_set.items())
        already_set.update(wanted)

    return {
        "first": statements.first_directories,
        "last": statements.last_directories,
        "guarded": statements.own_directories,
        "variables": variables,
    }


def list_statements(context: TargetContext, modules: Sequence[str]) -> list[tuple[str, str]]:
    """Return, in the application's order, the statements to try after these imports.

    Each comes with the module that must have been imported. With no modules, they are those of the
    standard library.
    """
    packages = {name.partition(".")[0] for name in modules}

    listed = []
    for text, statement in context.statements.imports.items():
        if statement.is_in_stdlib and not modules:
            listed.append(("", text))
        elif statement.module.partition(".")[0] in packages and not statement.is_in_stdlib:
            parents = [name for name in list_with_parents(statement.full_name) if name in modules]
            listed += [(name, text) for name in parents[-1:]]

    return listed


def find_entry_point(context: TargetContext, statement: ImportStatement) -> str:
    """Return the innermost of the job's imports that a statement goes through, or ""."""
    parents = set(list_with_parents(statement.full_name)).intersection(context.job.imports)
    return max(parents, key=len, default="")
