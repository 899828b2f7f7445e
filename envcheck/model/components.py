"""Which copies of a component count, and whether they are as a matrix states.

A loaded environment module, `module.gcc`, is a component here too.
"""

import re
from typing import Literal

from envcheck.core.components.spec import ComponentSpec
from envcheck.core.components.table import BY_NAME
from envcheck.core.facts.components import Component, Installation
from envcheck.core.facts.target import Facts
from envcheck.core.version import Range
from envcheck.matrix.model import MODULE_PREFIX
from envcheck.model.three_valued import ANY_VERSION, all_hold, any_holds

# Why some copies of a component count, and others do not
Basis = Literal["loaded", "default", "installed", "absent"]

FIX_COULD_NOT_LOOK = "Fix the problem that prevented the inspection, or waive this finding."

# A line of a script that runs Environment Modules or Lmod
_MODULE_COMMAND = re.compile(r"\b(module|ml)\s|modulecmd|/lmod\b")


def effective_installations(facts: Facts, name: str) -> tuple[tuple[Installation, ...], Basis]:
    """Return the copies of a component that count, and why they do.

    Copies that are loaded come before the one that the default search finds, and that one before
    those that are merely installed.
    """
    copies = component_of(facts, name).installations
    if not copies:
        return (), "absent"

    loaded = tuple(copy for copy in copies if copy.loaded_by)
    if loaded:
        relied_on = {entry.label for entry in facts.entry_points if entry.origin != "discovered"}
        needed = tuple(copy for copy in loaded if relied_on.intersection(copy.loaded_by))
        return needed or loaded, "loaded"

    default = tuple(copy for copy in copies if copy.default)
    if default:
        return default, "default"

    return copies, "installed"


def is_satisfied(facts: Facts, name: str, wanted: Range | None) -> bool | None:
    """Return whether a component is in a range or, if `wanted` is None, absent.

    The answer is None if it cannot be told.
    """
    if name == "cray-cdt" and wanted is None and facts.modules and not facts.modules.cray.present:
        return True  # no release can be read here, but then nothing else is a Cray's either

    copies, basis = effective_installations(facts, name)
    unseen = unseen_reasons(facts, name)

    if unseen and not copies:
        return None
    if not copies:
        return wanted is None
    if unseen and is_module(name):
        return None  # it may be swapped or unloaded
    if wanted is None:
        return False

    answers = [is_in_range(name, wanted, copy) for copy in copies]
    if basis == "loaded":
        return all_hold(answers)

    # A copy out of sight may be the one that satisfies, or be found ahead of one that is merely
    # installed.
    if unseen and wanted != ANY_VERSION and (basis == "installed" or True not in answers):
        return None
    return any_holds(answers)


def describe_component(facts: Facts, name: str) -> str:
    """Return what the target has of a component, as a clause: "import torch loads NCCL 2.21.5"."""
    copies, basis = effective_installations(facts, name)
    spec = spec_of(name)
    unseen = "; ".join(unseen_reasons(facts, name))

    if not copies:
        return _describe_absence(name, unseen)

    if basis == "loaded":
        clauses = [
            f"{describe_loaders(facts, copy)} {spec.title} {version_text(copy)}" for copy in copies
        ]
        return " and ".join(clauses)

    versions = " and ".join(dict.fromkeys(map(version_text, copies)))
    if basis == "default" and spec.source == "library":
        clause = f"the default search finds {spec.title} {versions}"
    else:
        clause = f"the target has {spec.title} {versions}"

    if unseen:
        clause += f", and there may be more ({unseen})"
    return clause


def _describe_absence(name: str, unseen: str) -> str:
    title = spec_of(name).title
    if unseen and name == "cray-cdt":
        return f"the {title} release is not known ({unseen})"
    if unseen:
        return f"{title} could not be searched for ({unseen})"
    if is_module(name):
        return f"no {title} is loaded"
    return f"{title} is not installed"


def spec_of(name: str) -> ComponentSpec:
    """Return a component's row of the table. That of an environment module is made up here."""
    if name.startswith(MODULE_PREFIX):
        return ComponentSpec(name, f"module {name.removeprefix(MODULE_PREFIX)}", "subject")
    return BY_NAME[name]


def component_of(facts: Facts, name: str) -> Component:
    """Return all that the target has of a component, which may be nothing."""
    if not name.startswith(MODULE_PREFIX):
        return facts.components.get(name, Component())
    if facts.modules is None:
        return Component()

    prefix = f"{name.removeprefix(MODULE_PREFIX)}/"
    installations = []
    for module in facts.modules.loaded:
        if f"{module.name}/".startswith(prefix):
            # A dot before the version hides a module, and is no part of the number.
            version = module.name[len(prefix) :].lstrip(".")
            installations.append(Installation(module.file or module.name, version or None))

    return Component(tuple(installations))


def is_module(name: str) -> bool:
    """Return whether a component is an environment module, which is present only while loaded."""
    return name == "prgenv" or name.startswith(MODULE_PREFIX)


def unseen_reasons(facts: Facts, name: str) -> tuple[str, ...]:
    """Return the reasons why the target may have a copy of a component that the facts lack."""
    if name.startswith(MODULE_PREFIX):
        if facts.modules is None:
            return ("these facts do not include modules",)
        return unapplied_module_commands(facts)

    if name not in facts.components:
        return ("these facts do not include it",)
    if name == "cray-cdt" and facts.modules and facts.modules.cray.no_release:
        return (facts.modules.cray.no_release,)

    reasons = facts.components[name].unseen
    if is_module(name):
        reasons += unapplied_module_commands(facts)
    return reasons


def unapplied_module_commands(facts: Facts) -> tuple[str, ...]:
    """Return the reasons why the job may have other modules than the variables say."""
    if facts.unapplied is None:
        return ()

    commands = filter(_MODULE_COMMAND.search, facts.unapplied.evidence)
    return tuple(f"the ENTRYPOINT, which was not run, has `{command}`" for command in commands)


def version_text(copy: Installation) -> str:
    return copy.version or "(version unknown)"


def is_in_range(name: str, wanted: Range, copy: Installation) -> bool | None:
    """Return whether a copy is in a range, or None if too little of its version is known."""
    is_complete = spec_of(name).source == "distribution"
    return wanted.accepts(copy.version, complete=is_complete)


def describe_loaders(facts: Facts, copy: Installation) -> str:
    """Return who loads a copy, with the verb: "import torch and 2 more load".

    An entry point that was not merely discovered is named first.
    """
    discovered = {entry.label for entry in facts.entry_points if entry.origin == "discovered"}
    first = min(copy.loaded_by, key=lambda label: label in discovered)

    others = len(copy.loaded_by) - 1
    if others:
        return f"{first} and {others} more load"
    return f"{first} loads"


def advise_on_unknown(facts: Facts, name: str) -> str:
    """Return the fix for a component of which `is_satisfied` cannot tell."""
    if name == "cray-cdt" and facts.modules and facts.modules.cray.no_release:
        return (
            "Load the cdt or cpe module of the release, "
            "or pass --env MODULERCFILE=PATH with its modulerc file."
        )
    if is_module(name) and unapplied_module_commands(facts):
        return "Pass the job's modules with --env LOADEDMODULES=NAME:NAME."

    is_covered = name in facts.components or (is_module(name) and facts.modules is not None)
    if not is_covered:
        return "Validate the target itself, or save its facts again with this version of envcheck."

    _, basis = effective_installations(facts, name)
    if unseen_reasons(facts, name) and basis != "loaded":
        return FIX_COULD_NOT_LOOK

    return (
        'Require only as many version digits as are known (or "*"), or install a '
        f"{spec_of(name).title} that reports its version."
    )
