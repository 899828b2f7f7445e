"""Rules and components of other packages, found through the entry points of the group `envcheck.plugins`.

An entry point names a module, and every rule and component at its top level is taken. A plugin that cannot be
used stops the run, since a gate that silently lost a rule would pass what it should not.
"""

import contextlib
import functools
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.metadata import EntryPoint, entry_points
from types import ModuleType

from envcheck.core.components import table as components
from envcheck.core.components.added import AddedComponent
from envcheck.core.engine import Registry, Rule
from envcheck.errors import UsageError
from envcheck.plugins.api import AddedRule
from envcheck.rules.builtin import RULES
from envcheck.rules.engine.errors import describe_error

GROUP = "envcheck.plugins"


@dataclass(frozen=True)
class Plugins:
    rules: Registry  # envcheck's own, and then those of the plugins
    components: tuple[AddedComponent, ...]


def load_plugins() -> Plugins:
    """Return what the installed plugins add, and make their components known to matrices. Raises UsageError."""
    result = _load_once()
    if isinstance(result, UsageError):
        raise result
    return result


@functools.cache
def _load_once() -> Plugins | UsageError:
    """A refusal is kept too, since the components that were added before it would clash with themselves."""
    try:
        entries = sorted(entry_points(group=GROUP), key=lambda entry: (entry.name, entry.value))
    except Exception as error:
        advice = "Reinstall the package whose entry_points.txt is damaged."
        return UsageError(f"Plugins could not be looked for: {error}. {advice}")

    loader = _Loader()
    for entry in entries:
        package = entry.dist.name if entry.dist else entry.name
        try:
            loader.add(_import(entry), package)
        except UsageError as error:
            advice = f"Fix or uninstall {package}."
            return UsageError(
                f"The plugin {package} ({entry.value}) cannot be used: {error}. {advice}"
            )

    return Plugins(Registry(loader.rules.values()), tuple(loader.components))


def _import(entry: EntryPoint) -> ModuleType:
    try:
        with contextlib.redirect_stdout(sys.stderr):  # stdout may be a matrix or a report
            module = entry.load()
    except UsageError:
        raise
    except (Exception, SystemExit) as error:
        raise UsageError(f"importing it raised {describe_error(error)}") from None

    if not isinstance(module, ModuleType):
        raise UsageError("its entry point must name a module, and nothing inside it")
    return module


class _Loader:
    """Gathers rules and components, and refuses a name that is taken."""

    def __init__(self) -> None:
        self.rules: dict[str, Rule] = dict(RULES)
        self.components: list[AddedComponent] = []
        self._owners: dict[tuple[str, str], str] = {}  # by kind and name

    def add(self, module: ModuleType, package: str) -> None:
        values = {id(value): value for value in vars(module).values()}.values()
        added = [value for value in values if isinstance(value, AddedRule | AddedComponent)]
        if not added:
            raise UsageError("it has no @envcheck.rule and no envcheck.component at its top level")

        for value in added:
            if isinstance(value, AddedRule):
                self._claim("rule", [value.name], taken=self.rules, package=package)
                self.rules[value.name] = value.as_rule(package)
            else:
                self._add_component(value, package)

    def _add_component(self, component: AddedComponent, package: str) -> None:
        words = [*components.BY_WORD, "module", "modules"]
        self._claim("component", [component.name, *component.aliases], taken=words, package=package)

        if component.source == "library":
            libraries = [*component.names, *component.parts]
            self._claim("library", libraries, taken=components.BY_LIBRARY, package=package)

        components.add(component.spec())
        self.components.append(component)

    def _claim(
        self, kind: str, names: Iterable[str], *, taken: Iterable[str], package: str
    ) -> None:
        for name in names:
            if name in taken:
                owner = self._owners.get((kind, name), "envcheck")
                raise UsageError(f'{owner} already has the {kind} "{name}"')
            self._owners[kind, name] = package
