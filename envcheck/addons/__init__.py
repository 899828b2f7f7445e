"""Rules and components of other packages, found through the entry points of the group `envcheck.plugins`.

An entry point names a module. Every rule and component at its top level is added to envcheck's own tables. A
plugin that cannot be added stops the run, since a gate that silently lost a rule would pass what it should not.
"""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Iterable
from types import ModuleType
from typing import TYPE_CHECKING

from envcheck.core.knowledge import components as table
from envcheck.core.knowledge.added import AddedComponent
from envcheck.errors import UsageError

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

GROUP = "envcheck.plugins"
_components: list[AddedComponent] = []
_owners: dict[tuple[str, str], str] = {}  # by kind and name


def load() -> tuple[AddedComponent, ...]:
    """Adds every installed plugin, once, and returns their components. Raises UsageError."""
    refusal = _add_all()
    if refusal:
        raise UsageError(refusal)
    return tuple(_components)


@functools.cache
def _add_all() -> str:
    from importlib.metadata import entry_points

    try:
        found = sorted(entry_points(group=GROUP), key=lambda entry: (entry.name, entry.value))
    except Exception as error:
        return f"Plugins could not be looked for: {error}. Reinstall the package whose entry_points.txt is damaged."
    for entry in found:
        package = entry.dist.name if entry.dist else entry.name
        try:
            _add(_import(entry), package)
        except UsageError as error:
            return f"The plugin {package} ({entry.value}) cannot be used: {error}. Mend or uninstall {package}."
    return ""


def _import(entry: EntryPoint) -> ModuleType:
    from envcheck.addons.api import raised

    try:
        with contextlib.redirect_stdout(sys.stderr):  # stdout may be a matrix or a report
            module = entry.load()
    except UsageError:
        raise
    except (Exception, SystemExit) as error:
        raise UsageError(f"importing it raised {raised(error)}") from None
    if not isinstance(module, ModuleType):
        raise UsageError("its entry point must name a module, and nothing inside it")
    return module


def _add(module: ModuleType, package: str) -> None:
    import envcheck.run  # noqa: F401 (after it, every rule of our own has its name)
    from envcheck.addons.api import AddedRule
    from envcheck.rules import RULES

    values = list({id(value): value for value in vars(module).values()}.values())
    rules = [value for value in values if isinstance(value, AddedRule)]
    components = [value for value in values if isinstance(value, AddedComponent)]
    if not rules and not components:
        raise UsageError("it has no @envcheck.rule and no envcheck.component at its top level")
    for rule in rules:
        _claim("rule", [rule.name], RULES, package)
        RULES[rule.name] = rule.of(package)
    for component in components:
        _claim("component", [component.name, *component.aliases], [*table.BY_WORD, "module", "modules"], package)
        if component.source == "library":
            _claim("library", [*component.names, *component.parts], table.BY_LIBRARY, package)
        table.add(component.spec())
        _components.append(component)


def _claim(kind: str, names: Iterable[str], taken: Iterable[str], package: str) -> None:
    for name in names:
        if name in taken:
            raise UsageError(f'{_owners.get((kind, name), "envcheck")} already has the {kind} "{name}"')
        _owners[kind, name] = package
