"""Which copies of a component count, and whether they are as a matrix states.

A loaded environment module, `module.gcc`, is a component here too.
"""

import re

from envcheck.core.components.spec import ComponentSpec
from envcheck.core.components.table import BY_NAME
from envcheck.core.facts.components import Component, Installation
from envcheck.core.facts.target import Facts
from envcheck.core.version import Range
from envcheck.matrix.model import MODULE
from envcheck.model.answers import PRESENT, every, some

_LOADS = re.compile(r"\b(module|ml)\s|modulecmd|/lmod\b")


def effective_installations(facts: Facts, name: str) -> tuple[tuple[Installation, ...], str]:
    """The copies of a component that count, and why they do: loaded, default, installed or absent."""
    copies = component_of(facts, name).installations
    named = {entry.label for entry in facts.entry_points if entry.origin != "discovered"}
    choices = (
        (tuple(copy for copy in copies if named.intersection(copy.loaded_by)), "loaded"),
        (tuple(copy for copy in copies if copy.loaded_by), "loaded"),
        (tuple(copy for copy in copies if copy.default), "default"),
        (copies, "installed"),
    )
    return next((choice for choice in choices if choice[0]), ((), "absent"))


def satisfied(facts: Facts, name: str, wanted: Range | None) -> bool | None:
    """Whether a component is in a range or, for None, absent."""
    copies, basis = effective_installations(facts, name)
    unseen = unseen_reasons(facts, name)
    if name == "cray-cdt" and wanted is None and facts.modules and not facts.modules.cray.present:
        return True  # no release can be read here, but then nothing else is a Cray's either
    if not copies:
        return None if unseen else wanted is None
    if unseen and is_module(name):  # it may be swapped or unloaded
        return None
    if wanted is None:
        return False
    answers = [accepts(name, wanted, copy) for copy in copies]
    if basis == "loaded":
        return every(answers)
    # A copy out of sight may be the one that satisfies, or be found ahead of one that is merely installed.
    if unseen and wanted != PRESENT and (basis == "installed" or True not in answers):
        return None
    return some(answers)


def state(facts: Facts, name: str) -> str:
    """What the target has of a component, as a clause: "import torch loads NCCL 2.21.5"."""
    copies, basis = effective_installations(facts, name)
    title, unseen = spec_of(name).title, "; ".join(unseen_reasons(facts, name))
    if not copies and unseen:
        return (
            f"the {title} release is not known ({unseen})"
            if name == "cray-cdt"
            else f"{title} could not be looked for ({unseen})"
        )
    if not copies:
        return f"no {title} is loaded" if is_module(name) else f"{title} is not installed"
    if basis == "loaded":
        return " and ".join(
            f"{loaders(facts, copy)} {title} {version_text(copy)}" for copy in copies
        )
    versions = " and ".join(dict.fromkeys(version_text(copy) for copy in copies))
    searched = basis == "default" and spec_of(name).source == "library"
    clause = f"{'the default search finds' if searched else 'the target has'} {title} {versions}"
    return f"{clause}, and there may be more ({unseen})" if unseen else clause


def spec_of(name: str) -> ComponentSpec:
    return (
        ComponentSpec(name, f"module {name.removeprefix(MODULE)}", "subject")
        if name.startswith(MODULE)
        else BY_NAME[name]
    )


def component_of(facts: Facts, name: str) -> Component:
    if not name.startswith(MODULE):
        return facts.components.get(name, Component())
    package = f"{name.removeprefix(MODULE)}/"
    loaded = (
        each
        for each in (facts.modules.loaded if facts.modules else ())
        if f"{each.name}/".startswith(package)
    )
    # A dot before the version hides a module, and is no part of the number.
    return Component(
        tuple(
            Installation(each.file or each.name, each.name[len(package) :].lstrip(".") or None)
            for each in loaded
        )
    )


def is_module(name: str) -> bool:
    """Whether a component is there by being loaded."""
    return name == "prgenv" or name.startswith(MODULE)


def unseen_reasons(facts: Facts, name: str) -> tuple[str, ...]:
    if name.startswith(MODULE):
        return unapplied_loads(facts) if facts.modules else ("these facts do not cover modules",)
    if name not in facts.components:
        return ("these facts do not cover it",)
    if name == "cray-cdt" and facts.modules and facts.modules.cray.no_release:
        return (facts.modules.cray.no_release,)
    return facts.components[name].unseen + (unapplied_loads(facts) if is_module(name) else ())


def unapplied_loads(facts: Facts) -> tuple[str, ...]:
    """Why the job may have other modules than the variables say."""
    lines = facts.unapplied.evidence if facts.unapplied else ()
    return tuple(
        f"the ENTRYPOINT, which was not run, has `{line}`" for line in lines if _LOADS.search(line)
    )


def version_text(copy: Installation) -> str:
    return copy.version or "(version unknown)"


def accepts(name: str, wanted: Range, copy: Installation) -> bool | None:
    return wanted.accepts(copy.version, complete=spec_of(name).source == "distribution")


def loaders(facts: Facts, copy: Installation) -> str:
    """Who loads a copy, with its verb. An entry point that was not merely discovered is named first."""
    discovered = {entry.label for entry in facts.entry_points if entry.origin == "discovered"}
    first, more = min(copy.loaded_by, key=discovered.__contains__), len(copy.loaded_by) - 1
    return f"{first} and {more} more load" if more else f"{first} loads"


LOOK_AGAIN = "Remove what kept envcheck from looking, or waive this finding."


def doubt_fix(facts: Facts, name: str) -> str:
    if name == "cray-cdt" and facts.modules and facts.modules.cray.no_release:
        return "Load the cdt or cpe module of the release, or pass --env MODULERCFILE=PATH with its modulerc file."
    if is_module(name) and unapplied_loads(facts):
        return "Pass the job's modules with --env LOADEDMODULES=NAME:NAME."
    if name not in facts.components and not (is_module(name) and facts.modules):
        return "Validate the target itself, or save its facts again with this version of envcheck."
    if unseen_reasons(facts, name) and effective_installations(facts, name)[1] != "loaded":
        return LOOK_AGAIN
    title = spec_of(name).title
    return f'Ask for no more digits than are known (or "*"), or install a {title} that states its version.'
