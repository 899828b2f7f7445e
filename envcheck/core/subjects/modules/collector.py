"""Environment modules and the Cray PE."""

from __future__ import annotations

from envcheck.core.facts.modules import Modules
from envcheck.core.subjects.context import CollectorContext
from envcheck.core.subjects.modules.catalogue import read_catalogue
from envcheck.core.subjects.modules.cray import collect_cray
from envcheck.core.subjects.modules.data import VARIABLES
from envcheck.core.subjects.modules.module_command import query_module_command
from envcheck.core.subjects.modules.system import find_system, read_loaded_modules


def collect_modules(collector: CollectorContext) -> Modules:
    context = collector.context
    system, command = find_system(context)

    catalogue = read_catalogue(context, system)
    if system and command and context.plan.executes:
        catalogue = query_module_command(context, system, command, catalogue)

    loaded = read_loaded_modules(context.env)
    return Modules(
        system=system.title if system else "",
        command=command,
        variables=tuple(name for name in VARIABLES if name in context.env),
        loaded=loaded,
        catalogue=catalogue,
        cray=collect_cray(collector, loaded),
    )
