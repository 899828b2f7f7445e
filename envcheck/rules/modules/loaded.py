"""Modules that must be loaded, and those that must not."""

from collections.abc import Iterator
from dataclasses import replace

from envcheck.core.facts.modules import Loaded, Modules
from envcheck.core.facts.target import Facts
from envcheck.core.findings import Evidence, Finding, Outcome, file_line, line
from envcheck.model.case import Case
from envcheck.model.components import unapplied_loads
from envcheck.model.wording import listed
from envcheck.rules.engine.define import rule
from envcheck.rules.engine.uncertain_env import MODULE_VARIABLES, failures_rest_on
from envcheck.rules.modules.available import loadable
from envcheck.rules.modules.names import (
    GET_SYSTEM,
    NO_SYSTEM,
    each_name,
    matches,
    resolved,
    similar,
)
from envcheck.rules.requirements.answers import Answer


@rule("module-loaded", rests_on=failures_rest_on(*MODULE_VARIABLES))
def module_loaded(case: Case) -> Iterator[Finding]:
    """A module under `modules` is loaded.

    Cause: LOADEDMODULES lacks it or has another version of it, or the target has no module system.

    Fix: Load it before envcheck runs, as the job does. For an image or a root folder, pass the job's modules
    with --env LOADEDMODULES=NAME:NAME.
    """
    return each_name(case, lambda part: part.modules, _required)


@rule("module-forbidden", rests_on=failures_rest_on(*MODULE_VARIABLES))
def module_forbidden(case: Case) -> Iterator[Finding]:
    """No module under `forbid_modules` or `avoid_modules` is loaded.

    Cause: The matrix knows the module to be broken, often only with one release or compiler. One under
    `avoid_modules` is a warning. A module that is merely available does no harm.

    Fix: Unload it, or change what the matrix's condition names, such as the release.
    """
    forbidden = {
        found.subject: found
        for found in each_name(case, lambda part: part.forbid_modules, _unwanted)
    }
    yield from forbidden.values()
    for found in each_name(case, lambda part: part.avoid_modules, _unwanted):
        if found.subject not in forbidden:
            outcome = Outcome.WARN if found.outcome is Outcome.FAIL else found.outcome
            message = found.message.replace("The matrix forbids", "The matrix advises against", 1)
            yield replace(found, outcome=outcome, message=message, declared=False)


def _required(facts: Facts, modules: Modules, pattern: str) -> Answer:
    asks, found = f"The matrix requires module {pattern} to be loaded", _matching(modules, pattern)
    if unapplied_loads(facts):
        return _doubt(facts, asks)
    if found:
        return Answer(True, f"{asks}; {found[0].name} is.", _files(found))
    if not modules.present:
        return Answer(False, f"{asks}; {NO_SYSTEM}.", (), GET_SYSTEM)
    names = [module.name for module in modules.loaded]
    others, catalogue = similar(pattern, names), modules.catalogue
    has = (
        f"LOADEDMODULES has {listed(others)}"
        if others
        else "it is not"
        if names
        else "no module is"
    )
    offered = loadable(catalogue, pattern)
    name = offered[0] if len(offered) == 1 else pattern
    rival = next(
        (other for other in others if other.partition("/")[0] == name.partition("/")[0]), None
    )
    fix = f"Run: module swap {rival} {name}" if rival else f"Run: module load {name}"
    if catalogue.modules and not offered:
        fix = f"Install {pattern}, or add its folder with `module use`, and load it: MODULEPATH has no such module."
    return Answer(
        False, f"{asks}; {has}.", (line("loaded", listed(names, 40)),) if names else (), fix
    )


def _unwanted(facts: Facts, modules: Modules, pattern: str) -> Answer:
    asks, found = f"The matrix forbids module {pattern}", _matching(modules, pattern)
    if unapplied_loads(facts):
        return _doubt(facts, asks)
    names = [module.name for module in found]
    has = f"LOADEDMODULES has {listed(names)}" if names else "it is not loaded"
    fix = f"Run `module unload {' '.join(names)}`, or change to a set-up in which the matrix allows it."
    return Answer(not found, f"{asks}; {has}.", _files(found), fix)


def _matching(modules: Modules, pattern: str) -> list[Loaded]:
    meant = resolved(pattern, modules.catalogue.aliases)
    return [
        module
        for module in modules.loaded
        if matches(pattern, module.name) or matches(meant, module.name)
    ]


def _files(found: list[Loaded]) -> tuple[Evidence, ...]:
    return tuple(file_line("file", module.file) for module in found if module.file)


def _doubt(facts: Facts, asks: str) -> Answer:
    fix = "Load modules in an ENTRYPOINT that only wraps its arguments, and run with --tier exec."
    return Answer(None, f"{asks}; {unapplied_loads(facts)[0]}.", (), fix)
