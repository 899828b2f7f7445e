"""Environment modules and the Cray PE."""

from __future__ import annotations

from envcheck.core.facts.modules import Modules
from envcheck.core.subjects.context import CollectorContext
from envcheck.core.subjects.modules.catalogue import read_catalogue
from envcheck.core.subjects.modules.cray import collect_cray
from envcheck.core.subjects.modules.data import VARIABLES
from envcheck.core.subjects.modules.module_command import ask
from envcheck.core.subjects.modules.system import find_system, loaded_modules


def collect_modules(collector: CollectorContext) -> Modules:
    context = collector.context
    system, command = find_system(context)
    catalogue = read_catalogue(context, system)
    if system and command and context.plan.executes:
        catalogue = ask(context, system, command, catalogue)
    loaded = loaded_modules(context.env)
    variables = tuple(name for name in VARIABLES if name in context.env)
    return Modules(
        system.title if system else "",
        command,
        variables,
        loaded,
        catalogue,
        collect_cray(collector, loaded),
    )
