"""Modules that a job must be able to load."""

from collections.abc import Iterator

from envcheck.core.facts.modules import Catalogue, Modules
from envcheck.core.facts.target import Facts
from envcheck.core.findings import Evidence, Finding, file_line, line
from envcheck.core.subjects.modules.data import TCL
from envcheck.model.case import Case
from envcheck.model.components import LOOK_AGAIN, unapplied_loads
from envcheck.model.wording import listed
from envcheck.rules.engine.define import rule
from envcheck.rules.modules.names import (
    GET_SYSTEM,
    NO_SYSTEM,
    each_name,
    matches,
    resolved,
    similar,
)
from envcheck.rules.requirements.answers import Answer


@rule("module-available")
def module_available(case: Case) -> Iterator[Finding]:
    """A module under `available_modules` can be found by `module load`.

    Cause: No folder of MODULEPATH has it, often because it was not rebuilt for a new release. Its file may
    be no modulefile, or forbidden, or its default may name a version that is gone. A hidden module counts
    only by its whole name.

    Fix: Install it, or add its folder with `module use`. In a hierarchy, load its compiler or MPI first.
    """
    return each_name(case, lambda part: part.available_modules, _available)


def loadable(catalogue: Catalogue, pattern: str) -> list[str]:
    """The modules that a name could load, the default first."""
    hidden, aliases = set(catalogue.hidden), catalogue.aliases
    meant = [resolved(name, aliases) for name in (f"{pattern}/default", pattern)]
    meant += [resolved(alias, aliases) for alias in aliases if matches(pattern, alias)]
    exact = [name for name in meant if name in catalogue.modules]
    # As in a shell, a glob matches a leading dot only if it is written.
    shown = (name for name in catalogue.modules if name not in hidden or "/." in f"/{pattern}")
    return list(
        dict.fromkeys(
            exact + [name for name in shown if matches(pattern, name) or matches(meant[1], name)]
        )
    )


def _available(facts: Facts, modules: Modules, pattern: str) -> Answer:
    asks, catalogue = f"The matrix requires module {pattern} to be available", modules.catalogue
    if not modules.present and not unapplied_loads(facts):
        return Answer(False, f"{asks}; {NO_SYSTEM}.", (), GET_SYSTEM)
    if catalogue.error:
        evidence = (file_line("command", modules.command), line("error", catalogue.error))
        return Answer(
            None,
            f"{asks}; `module avail` fails.",
            evidence,
            f"Repair {modules.system} or the file it names.",
        )
    found = loadable(catalogue, pattern)
    if not found:
        return _absent(facts, catalogue, pattern, asks)
    default = resolved(f"{pattern}/default", catalogue.aliases)
    # Lmod falls back to the highest version.
    if (
        modules.system == TCL.title
        and f"{pattern}/default" in catalogue.aliases
        and not loadable(catalogue, default)
    ):
        fix = f"Make {found[0]} the default in its .version or modulerc file, or load it by its whole name."
        holds = None if catalogue.unseen else False
        return Answer(
            holds, f"{asks}; its default is {default}, which is not there.", _unseen(catalogue), fix
        )
    has = f"{modules.system} lists" if catalogue.asked else f"{catalogue.origin} has"
    where = tuple(
        line("found", f"{name} in {catalogue.modules[name] or 'a modulerc'}") for name in found[:5]
    )
    return Answer(True, f"{asks}; {has} {listed(found)}.", where)


def _absent(facts: Facts, catalogue: Catalogue, pattern: str, asks: str) -> Answer:
    searched = (line("searched", listed(catalogue.folders, 12)),) if catalogue.folders else ()
    refused = [why for name, why in catalogue.refused.items() if matches(pattern, name)]
    hidden = [
        name
        for name in catalogue.hidden
        if matches(pattern, name) or matches(pattern, name.replace("/.", "/"))
    ]
    if catalogue.unseen and not catalogue.asked:
        return Answer(
            None,
            f"{asks}; not all of MODULEPATH could be read.",
            searched + _unseen(catalogue),
            LOOK_AGAIN,
        )
    if hidden:
        return Answer(
            False,
            f"{asks}; only the hidden {listed(hidden)} is.",
            searched,
            f"Ask for {hidden[0]}, or unhide it.",
        )
    if refused:
        return Answer(
            False,
            f"{asks}; {refused[0]}.",
            searched,
            "Correct that file, or ask for another module.",
        )
    if unapplied_loads(facts) or catalogue.origin != "MODULEPATH" or not catalogue.folders:
        why = next(
            iter(unapplied_loads(facts)), "MODULEPATH is not set, and the job's shell may set it"
        )
        return Answer(
            None,
            f"{asks}; it was not found, but {why}.",
            searched,
            "Pass the job's with --env MODULEPATH=...",
        )
    others = similar(pattern, (name for name in catalogue.modules if name not in catalogue.hidden))
    has = f"MODULEPATH has only {listed(others)}" if others else "no folder of MODULEPATH has it"
    fix = f"Install {pattern}, or add its folder with `module use`. In a hierarchy, load its compiler or MPI first."
    return Answer(False, f"{asks}; {has}.", searched, fix)


def _unseen(catalogue: Catalogue) -> tuple[Evidence, ...]:
    return tuple(line("unseen", reason) for reason in catalogue.unseen[:5])
