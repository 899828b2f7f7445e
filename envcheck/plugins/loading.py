"""Loads other packages' rules and components, from the entry points of `envcheck.plugins`.

An entry point names a module, and every rule and component at its top level is taken. A plugin that
cannot be used stops the run, since a gate that silently lost a rule would pass what it should not.
"""

import contextlib
import functools
import logging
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

log = logging.getLogger(__name__)

_ENTRY_POINT_GROUP = "envcheck.plugins"


@dataclass(frozen=True)
class Plugins:
    """The rules and components that a run has once the installed plugins are loaded."""

    rules: Registry  # envcheck's own, and then those of the plugins
    components: tuple[AddedComponent, ...]


def load_plugins() -> Plugins:
    """Return what the installed plugins add, and make their components known to matrices.

    Raises UsageError if a plugin cannot be used.
    """
    result = _load_once()
    if isinstance(result, UsageError):
        raise result
    return result


@functools.cache
def _load_once() -> Plugins | UsageError:
    """Load the plugins, or return why they cannot be loaded.

    The error is returned so that it is cached too. In a second attempt, the components that were
    added before it would clash with themselves.
    """
    try:
        entries = sorted(
            entry_points(group=_ENTRY_POINT_GROUP), key=lambda entry: (entry.name, entry.value)
        )
    except Exception as error:
        log.debug("Could not search for plugins", exc_info=error)
        fix = "Reinstall the package whose entry_points.txt is damaged."
        return UsageError(f"Could not search for plugins: {error}. {fix}")

    loader = _Loader()
    for entry in entries:
        package = entry.dist.name if entry.dist else entry.name
        try:
            loader.add(_import_plugin(entry), package)
        except UsageError as error:
            log.debug("Could not load the plugin %s", package, exc_info=error)
            fix = f"Fix or uninstall {package}."
            return UsageError(
                f"The plugin {package} ({entry.value}) cannot be used: {error}. {fix}"
            )

        log.debug("Loaded the plugin %s", package)

    return Plugins(Registry(loader.rules.values()), tuple(loader.components))


def _import_plugin(entry: EntryPoint) -> ModuleType:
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
    """Collects rules and components, and refuses a name that is taken."""

    def __init__(self) -> None:
        self.rules: dict[str, Rule] = dict(RULES)
        self.components: list[AddedComponent] = []
        self._owners: dict[tuple[str, str], str] = {}  # by kind and name

    def add(self, module: ModuleType, package: str) -> None:
        """Add every rule and component at the top level of a plugin's module."""
        additions: dict[int, AddedRule | AddedComponent] = {}  # by id, since one may have two names
        for value in vars(module).values():
            if isinstance(value, AddedRule | AddedComponent):
                additions[id(value)] = value

        if not additions:
            raise UsageError("it has no @envcheck.rule and no envcheck.component at its top level")

        for addition in additions.values():
            if isinstance(addition, AddedRule):
                self._add_rule(addition, package)
            else:
                self._add_component(addition, package)

    def _add_rule(self, rule: AddedRule, package: str) -> None:
        self._claim_names("rule", [rule.name], taken=self.rules, package=package)
        self.rules[rule.name] = rule.as_rule(package)

    def _add_component(self, component: AddedComponent, package: str) -> None:
        names = [component.name, *component.aliases]
        taken = [*components.BY_NAME_OR_ALIAS, "module", "modules"]
        self._claim_names("component", names, taken=taken, package=package)

        if component.source == "library":
            libraries = [*component.names, *component.parts]
            self._claim_names("library", libraries, taken=components.BY_LIBRARY, package=package)

        components.add_components(component.to_spec())
        self.components.append(component)

    def _claim_names(
        self, kind: str, names: Iterable[str], *, taken: Iterable[str], package: str
    ) -> None:
        for name in names:
            if name in taken:
                owner = self._owners.get((kind, name), "envcheck")
                raise UsageError(f'{owner} already has the {kind} "{name}"')
            self._owners[kind, name] = package
