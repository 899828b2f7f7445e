"""What an import takes from the other distributions that its own requires."""

from __future__ import annotations

import re

from envcheck.core.formats.metadata import normalise_name
from envcheck.core.frameworks.ecosystem import COMPANIONS, MODULE_BY_DISTRIBUTION
from envcheck.core.frameworks.registry import BY_MODULE, BY_PACKAGE
from envcheck.core.loader.simulation import LoadSimulation
from envcheck.core.python.environment import PythonEnvironment

# A requirement with a marker does not match, because only the host can evaluate that.
_UNCONDITIONAL_REQUIREMENT = re.compile(r"([\w.-]+)[^;]*")


def open_companions(
    environment: PythonEnvironment, simulation: LoadSimulation, package: str
) -> None:
    """Open the extensions that a framework loads from the distributions which it requires."""
    companions = {**COMPANIONS, **BY_PACKAGE[package].companions}

    for requirement in _list_requirements(environment, package):
        modules = map(environment.importer.find, companions.get(requirement, ()))
        paths = [module.path for module in modules if module and module.is_extension]
        if paths:
            simulation.open(paths[0], via="path", by=package)


def find_missing_requirements(environment: PythonEnvironment, module: str) -> tuple[str, ...]:
    """Return the required distributions that are absent, and without which an import stops."""
    package = module.partition(".")[0]
    installed = environment.active_names
    missing = [name for name in _list_requirements(environment, package) if name not in installed]

    # Sources are read only if something is missing.
    if not missing or _may_have_unseen_modules(environment):
        return ()

    imported = [module]
    if module in BY_MODULE:
        imported += BY_MODULE[module].conditional_imports

    absent_modules: set[str] = set()
    for name in imported:
        absent_modules.update(
            map(normalise_name, environment.importer.follow_static_imports(name).absent)
        )

    absent_modules -= _list_vendored_modules(environment)
    return tuple(
        name for name in missing if MODULE_BY_DISTRIBUTION.get(name, name) in absent_modules
    )


def _list_vendored_modules(environment: PythonEnvironment) -> set[str]:
    """Return the top-level names in the directories that the job adds to sys.path."""
    statements = environment.context.statements

    names: set[str] = set()
    for directory in (*statements.first_directories, *statements.last_directories):
        with environment.context.gap_on_error("distributions"):
            entries = environment.tree.entries(directory)
            names.update(normalise_name(entry.partition(".")[0]) for entry in entries)

    return names


def _may_have_unseen_modules(environment: PythonEnvironment) -> bool:
    """Return whether a module may be in an archive, or in a directory that could not be read."""
    has_archive = any(not path.endswith(".pth") for path in environment.importer.path.opaque)
    return has_archive or any(gap.topic == "distributions" for gap in environment.context.gaps)


def _list_requirements(environment: PythonEnvironment, package: str) -> list[str]:
    """Return the names of what the distributions of a top-level package always require."""
    names = []
    for distribution in environment.find_active_owners(package):
        for requirement in distribution.requires:
            match = _UNCONDITIONAL_REQUIREMENT.fullmatch(requirement)
            if match:
                names.append(normalise_name(match.group(1)))

    return list(dict.fromkeys(names))
