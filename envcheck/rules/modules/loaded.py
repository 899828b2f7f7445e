"""Rules about modules that must be loaded, and those that must not."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from envcheck.core.facts.modules import Catalogue, Loaded, Modules
from envcheck.core.facts.target import Facts
from envcheck.core.findings import Evidence, Finding, Outcome, file_line, line
from envcheck.model.case import Case
from envcheck.model.components import unapplied_module_commands
from envcheck.model.wording import format_list
from envcheck.rules.engine.define import rule
from envcheck.rules.engine.uncertain_env import MODULE_VARIABLES, failures_rest_on
from envcheck.rules.modules.available import find_loadable
from envcheck.rules.modules.names import (
    NO_MODULE_SYSTEM,
    NO_MODULE_SYSTEM_FIX,
    find_similar,
    judge_names,
    matches_module,
    resolve_alias,
    strip_version,
)
from envcheck.rules.requirements.answers import Answer


@rule("module-loaded", rests_on=failures_rest_on(*MODULE_VARIABLES))
def module_loaded(case: Case) -> Iterator[Finding]:
    """A module under `modules` is loaded.

    Cause: LOADEDMODULES does not list it or has a different version of it, or the target has no
    module system.

    Fix: Load it before envcheck runs, as the job does. For an image or a root directory, pass the
    job's modules with --env LOADEDMODULES=NAME:NAME.
    """
    return judge_names(case, lambda matrix: matrix.modules, _judge_required)


def _judge_required(facts: Facts, modules: Modules, pattern: str) -> Answer:
    demand = f"The matrix requires module {pattern} to be loaded"
    if unapplied_module_commands(facts):
        return _answer_unapplied_loads(facts, demand)

    matching = _find_loaded(modules, pattern)
    if matching:
        message = f"{demand}; {matching[0].name} is."
        return Answer(holds=True, message=message, evidence=_describe_files(matching))

    if not modules.present:
        message = f"{demand}; {NO_MODULE_SYSTEM}."
        return Answer(holds=False, message=message, fix=NO_MODULE_SYSTEM_FIX)

    names = [module.name for module in modules.loaded]
    similar = find_similar(pattern, names)
    fix = _suggest_loading(modules.catalogue, pattern, similar)
    if not names:
        return Answer(holds=False, message=f"{demand}; no module is loaded.", fix=fix)

    clause = f"LOADEDMODULES has {format_list(similar)}" if similar else "it is not"
    evidence = (line("loaded", format_list(names, most=40)),)
    return Answer(holds=False, message=f"{demand}; {clause}.", evidence=evidence, fix=fix)


def _suggest_loading(catalogue: Catalogue, pattern: str, similar_loaded: list[str]) -> str:
    loadable = find_loadable(catalogue, pattern)
    if catalogue.modules and not loadable:
        return (
            f"Install {pattern}, or add its directory with `module use`, and load it: "
            "MODULEPATH has no such module."
        )

    name = loadable[0] if len(loadable) == 1 else pattern
    for loaded in similar_loaded:
        if strip_version(loaded) == strip_version(name):
            return f"Run: module swap {loaded} {name}"

    return f"Run: module load {name}"


@rule("module-forbidden", rests_on=failures_rest_on(*MODULE_VARIABLES))
def module_forbidden(case: Case) -> Iterator[Finding]:
    """No module under `forbid_modules` or `avoid_modules` is loaded.

    Cause: The matrix marks the module as broken, often only with one release or compiler. One under
    `avoid_modules` is a warning. A module that is merely available does no harm.

    Fix: Unload it, or change what the matrix's condition names, such as the release.
    """
    judge_forbidden = partial(_judge_unwanted, verb="forbids")
    forbidden = list(judge_names(case, lambda matrix: matrix.forbid_modules, judge_forbidden))
    yield from forbidden

    forbidden_names = {verdict.subject for verdict in forbidden}
    judge_avoided = partial(_judge_unwanted, verb="advises against")
    for verdict in judge_names(case, lambda matrix: matrix.avoid_modules, judge_avoided):
        if verdict.subject not in forbidden_names:
            yield _soften_to_advice(verdict)


def _judge_unwanted(facts: Facts, modules: Modules, pattern: str, verb: str) -> Answer:
    demand = f"The matrix {verb} module {pattern}"
    if unapplied_module_commands(facts):
        return _answer_unapplied_loads(facts, demand)

    matching = _find_loaded(modules, pattern)
    if not matching:
        return Answer(holds=True, message=f"{demand}; it is not loaded.")

    names = [module.name for module in matching]
    return Answer(
        holds=False,
        message=f"{demand}; LOADEDMODULES has {format_list(names)}.",
        evidence=_describe_files(matching),
        fix=(
            f"Run `module unload {' '.join(names)}`, "
            "or change to a set-up in which the matrix allows it."
        ),
    )


def _soften_to_advice(verdict: Finding) -> Finding:
    outcome = Outcome.WARN if verdict.outcome is Outcome.FAIL else verdict.outcome
    return replace(verdict, outcome=outcome, declared=False)


def _find_loaded(modules: Modules, pattern: str) -> list[Loaded]:
    """Return the loaded modules that a name, or what it is an alias of, matches."""
    target = resolve_alias(pattern, modules.catalogue.aliases)
    return [
        module
        for module in modules.loaded
        if matches_module(pattern, module.name) or matches_module(target, module.name)
    ]


def _describe_files(modules: list[Loaded]) -> tuple[Evidence, ...]:
    return tuple(file_line("file", module.file) for module in modules if module.file)


def _answer_unapplied_loads(facts: Facts, demand: str) -> Answer:
    """Return the answer where an ENTRYPOINT that was not run may load or unload modules."""
    message = f"{demand}; {unapplied_module_commands(facts)[0]}."
    fix = "Load modules in an ENTRYPOINT that only wraps its arguments, and run with --tier exec."
    return Answer(holds=None, message=message, fix=fix)
