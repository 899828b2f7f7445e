"""What an import takes from the other distributions that its own requires."""

from __future__ import annotations

import re

from envcheck.core.formats.metadata import normalise
from envcheck.core.frameworks.ecosystem import COMPANIONS, MODULE_OF
from envcheck.core.frameworks.registry import BY_MODULE, BY_PACKAGE
from envcheck.core.loader.simulation import LoadSimulation
from envcheck.core.python.environment import PythonEnvironment

# One with a marker does not match: only the host can evaluate that.
_UNCONDITIONAL = re.compile(r"([\w.-]+)[^;]*")


def replay_companions(site: PythonEnvironment, replay: LoadSimulation, package: str) -> None:
    companions = {**COMPANIONS, **BY_PACKAGE[package].companions}
    for name in _required(site, package):
        modules = filter(None, map(site.importer.find, companions.get(name, ())))
        for path in [module.path for module in modules if module.is_extension][:1]:
            replay.open(path, via="path", by=package)


def lacking(site: PythonEnvironment, module: str) -> tuple[str, ...]:
    """The required distributions for want of which an import must stop."""
    package = module.partition(".")[0]
    installed = {found.name for found in site.distributions.found if found.active}
    gone = [name for name in _required(site, package) if name not in installed]
    # Sources are read only if something is gone, and prove nothing if it may be in an archive or an unread folder.
    archives = [path for path in site.importer.path.opaque if not path.endswith(".pth")]
    if not gone or archives or any(gap.topic == "distributions" for gap in site.context.gaps):
        return ()
    imported = (module, *(BY_MODULE[module].then if module in BY_MODULE else ()))
    absent = {normalise(name) for each in imported for name in site.importer.eager(each).absent}
    return tuple(name for name in gone if MODULE_OF.get(name, name) in absent)


def _required(site: PythonEnvironment, package: str) -> list[str]:
    owners = (
        found for found in site.distributions.found if found.active and package in found.modules
    )
    matches = (_UNCONDITIONAL.fullmatch(text) for owner in owners for text in owner.requires)
    return list(dict.fromkeys(normalise(match.group(1)) for match in matches if match))
