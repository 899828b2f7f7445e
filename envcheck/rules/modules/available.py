"""The rule about modules that a job must be able to load."""

from collections.abc import Iterator

from envcheck.core.facts.modules import Catalogue, Modules
from envcheck.core.facts.target import Facts
from envcheck.core.findings import Evidence, Finding, file_line, line
from envcheck.core.subjects.modules.data import TCL
from envcheck.model.case import Case
from envcheck.model.components import FIX_COULD_NOT_LOOK, unapplied_module_commands
from envcheck.model.wording import format_list
from envcheck.rules.engine.define import rule
from envcheck.rules.modules.names import (
    NO_MODULE_SYSTEM,
    NO_MODULE_SYSTEM_FIX,
    find_similar,
    judge_names,
    matches_module,
    resolve_alias,
)
from envcheck.rules.requirements.answers import Answer

_MAX_LINES = 5


@rule("module-available")
def module_available(case: Case) -> Iterator[Finding]:
    """A module under `available_modules` can be found by `module load`.

    Cause: No MODULEPATH directory has it, often because it was not rebuilt for a new release. Its
    file may not be a modulefile or may be forbidden, or its default may name a version that is
    gone. A hidden module matches only by its full name.

    Fix: Install it, or add its directory with `module use`. In a hierarchy, load its compiler or
    MPI first.
    """
    return judge_names(case, lambda matrix: matrix.available_modules, _judge_available)


def find_loadable(catalogue: Catalogue, pattern: str) -> list[str]:
    """Return the modules that a name could load, the default first."""
    aliases = catalogue.aliases
    target = resolve_alias(pattern, aliases)

    whole_names = [resolve_alias(f"{pattern}/default", aliases), target]
    for alias in aliases:
        if matches_module(pattern, alias):
            whole_names.append(resolve_alias(alias, aliases))
    loadable = [name for name in whole_names if name in catalogue.modules]

    # As in a shell, a glob matches a leading dot only if the dot is written.
    has_leading_dot = "/." in f"/{pattern}"
    hidden = set(catalogue.hidden)
    for name in catalogue.modules:
        is_visible = has_leading_dot or name not in hidden
        if is_visible and (matches_module(pattern, name) or matches_module(target, name)):
            loadable.append(name)

    return list(dict.fromkeys(loadable))


def _judge_available(facts: Facts, modules: Modules, pattern: str) -> Answer:
    """Return the answer about one name. The functions that it calls give only the second clause."""
    answer = _look_up(facts, modules, pattern)
    message = f"The matrix requires module {pattern} to be available; {answer.message}."
    return answer._replace(message=message)


def _look_up(facts: Facts, modules: Modules, pattern: str) -> Answer:
    if not modules.present and not unapplied_module_commands(facts):
        return Answer(holds=False, message=NO_MODULE_SYSTEM, fix=NO_MODULE_SYSTEM_FIX)

    catalogue = modules.catalogue
    if catalogue.error:
        return Answer(
            holds=None,
            message="`module avail` fails",
            evidence=(file_line("command", modules.command), line("error", catalogue.error)),
            fix=f"Repair {modules.system} or the file it names.",
        )

    names = find_loadable(catalogue, pattern)
    if not names:
        answer = _explain_absent(facts, catalogue, pattern)
        return answer._replace(evidence=_describe_search(catalogue) + answer.evidence)

    missing_default = _find_missing_default(modules, pattern)
    if missing_default is not None:
        return _explain_missing_default(catalogue, missing_default, replacement=names[0])

    source = f"{modules.system} lists" if catalogue.asked else f"{catalogue.origin} has"
    evidence = tuple(_describe_location(catalogue, name) for name in names[:_MAX_LINES])
    return Answer(holds=True, message=f"{source} {format_list(names)}", evidence=evidence)


def _find_missing_default(modules: Modules, pattern: str) -> str | None:
    """Return the default version of a module, if it is gone and `module load` fails for that."""
    catalogue = modules.catalogue
    alias = f"{pattern}/default"

    # Lmod falls back to the highest version.
    if modules.system != TCL.title or alias not in catalogue.aliases:
        return None

    default = resolve_alias(alias, catalogue.aliases)
    if find_loadable(catalogue, default):
        return None
    return default


def _explain_missing_default(catalogue: Catalogue, default: str, *, replacement: str) -> Answer:
    return Answer(
        holds=None if catalogue.unseen else False,
        message=f"its default is {default}, which does not exist",
        evidence=_describe_unseen(catalogue),
        fix=(
            f"Make {replacement} the default in its .version or modulerc file, "
            "or load it by its full name."
        ),
    )


def _explain_absent(facts: Facts, catalogue: Catalogue, pattern: str) -> Answer:
    if catalogue.unseen and not catalogue.asked:
        clause = "not all of MODULEPATH could be read"
        evidence = _describe_unseen(catalogue)
        return Answer(holds=None, message=clause, evidence=evidence, fix=FIX_COULD_NOT_LOOK)

    hidden = [name for name in catalogue.hidden if _is_hidden_match(pattern, name)]
    if hidden:
        clause = f"only the hidden {format_list(hidden)} was found"
        return Answer(holds=False, message=clause, fix=f"Ask for {hidden[0]}, or unhide it.")

    for name, reason in catalogue.refused.items():
        if matches_module(pattern, name):
            fix = "Correct that file, or ask for another module."
            return Answer(holds=False, message=reason, fix=fix)

    doubt = _explain_uncertain_path(facts, catalogue)
    if doubt:
        fix = "Pass the job's module path with --env MODULEPATH=..."
        return Answer(holds=None, message=f"it was not found, but {doubt}", fix=fix)

    visible = [name for name in catalogue.modules if name not in catalogue.hidden]
    similar = find_similar(pattern, visible)
    clause = "no MODULEPATH directory has it"
    if similar:
        clause = f"MODULEPATH has only {format_list(similar)}"

    fix = (
        f"Install {pattern}, or add its directory with `module use`. In a hierarchy, "
        "load its compiler or MPI first."
    )
    return Answer(holds=False, message=clause, fix=fix)


def _is_hidden_match(pattern: str, name: str) -> bool:
    """Return whether a pattern matches a hidden module, with or without the dot that hides it."""
    return matches_module(pattern, name) or matches_module(pattern, name.replace("/.", "/"))


def _explain_uncertain_path(facts: Facts, catalogue: Catalogue) -> str | None:
    """Return why the job may have another MODULEPATH than was searched, if it may."""
    reasons = unapplied_module_commands(facts)
    if reasons:
        return reasons[0]

    if catalogue.origin != "MODULEPATH" or not catalogue.folders:
        return "MODULEPATH is not set, and the job's shell may set it"
    return None


def _describe_location(catalogue: Catalogue, name: str) -> Evidence:
    return line("found", f"{name} in {catalogue.modules[name] or 'a modulerc'}")


def _describe_search(catalogue: Catalogue) -> tuple[Evidence, ...]:
    if not catalogue.folders:
        return ()
    return (line("searched", format_list(catalogue.folders, most=12)),)


def _describe_unseen(catalogue: Catalogue) -> tuple[Evidence, ...]:
    return tuple(line("unseen", reason) for reason in catalogue.unseen[:_MAX_LINES])
