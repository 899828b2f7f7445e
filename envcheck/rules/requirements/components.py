"""`[require]`: the versions of components."""

from collections.abc import Iterable, Iterator
from functools import partial

from envcheck.core.facts.components import Installation
from envcheck.core.facts.loading import Copy
from envcheck.core.facts.target import Facts
from envcheck.core.findings import Evidence, Finding, file_line, line
from envcheck.core.version import Range
from envcheck.model.case import Case
from envcheck.model.components import (
    accepts,
    component_of,
    doubt_fix,
    effective_installations,
    is_module,
    loaders,
    satisfied,
    spec_of,
    state,
    unseen_reasons,
    version_text,
)
from envcheck.model.wording import copy_line, route
from envcheck.rules.engine.define import rule
from envcheck.rules.engine.tags import Tag
from envcheck.rules.engine.uncertain_env import SEARCH_VARIABLES, failures_rest_on
from envcheck.rules.requirements.answers import Answer, demand, per_name, titled_range


def _rests_on(facts: Facts, finding: Finding) -> Iterable[str]:
    """No variable can select another copy of a component that has only one. For Python, only the job's is known."""
    component = facts.components.get(finding.subject)
    is_only_copy = (
        component is not None and len(component.installations) == 1 and finding.subject != "python"
    )

    variables = () if is_only_copy else SEARCH_VARIABLES
    return failures_rest_on(*variables)(facts, finding)


@rule("component-version", tags=[Tag.VERSIONS], rests_on=_rests_on)
def component_version(case: Case) -> Iterator[Finding]:
    """A component under [require] has the version that the matrix asks for.

    Cause: The copy that counts is outside the range, missing, or there although it must be absent. The copies
    that entry points load count; if there are none, those that the default search finds; then all the rest.

    Fix: Install a version in the range. If one is installed and loses, change the setting that the finding
    names.
    """
    return per_name(case.matrix, lambda part: part.require, partial(_component, case.facts))


def _component(facts: Facts, name: str, wanted: Range | None) -> Answer:
    holds = satisfied(facts, name, wanted)
    copies = component_of(facts, name).installations
    evidence = [_listing(facts, name, copy) for copy in copies]
    evidence += [line("unseen", reason) for reason in unseen_reasons(facts, name)]
    message = f"{demand(spec_of(name).title, wanted)}; {state(facts, name)}."
    fix = (
        doubt_fix(facts, name)
        if holds is None
        else ""
        if holds
        else _component_fix(facts, name, wanted)
    )
    return Answer(holds, message, tuple(evidence), fix)


def _find_loaded(facts: Facts, copy: Installation) -> Copy | None:
    """Return how an entry point gets to this copy, if that is known."""
    entries = sorted(facts.entry_points, key=lambda entry: entry.origin == "discovered")
    taken = (library.copy for entry in entries for library in entry.libraries)
    return next((each for each in taken if each.path == copy.path), None)


def _route(facts: Facts, copy: Installation) -> str:
    """The setting that makes entry points take this copy, if it is known."""
    loaded = _find_loaded(facts, copy)
    return route(loaded) if loaded else ""


def _listing(facts: Facts, name: str, copy: Installation) -> Evidence:
    if copy.loaded_by:
        status, how = "loads", [f"{loaders(facts, copy)} it", _route(facts, copy)]
    elif spec_of(name).source != "library":
        status, how = "found", []
    else:
        status, how = ("default", ["no entry point loads it"]) if copy.default else ("unused", [])
    loaded = _find_loaded(facts, copy) if copy.loaded_by else None
    notes = (version_text(copy), "; ".join(filter(None, how)))
    return copy_line(status, loaded, *notes) if loaded else file_line(status, copy.path, *notes)


def _component_fix(facts: Facts, name: str, wanted: Range | None) -> str:
    title, copies = spec_of(name).title, component_of(facts, name).installations
    if is_module(name):
        return (
            f"Unload {title}."
            if wanted is None
            else f"{'Switch to' if copies else 'Load'} {titled_range(title, wanted)}."
        )
    if name == "cray-cdt" and wanted is not None:
        return f"Load the cdt or cpe module of a release {wanted.text}, or change the matrix."
    if wanted is None:
        return f"Uninstall {title}: {', '.join(copy.path for copy in copies)}."
    counted, _ = effective_installations(facts, name)
    wrong = next((copy for copy in counted if accepts(name, wanted, copy) is False), None)
    right = next((copy for copy in copies if accepts(name, wanted, copy)), None)
    if wrong is None:
        return f"Install {titled_range(title, wanted)}."
    if right and right.soname == wrong.soname:
        setting = _route(facts, wrong) or "the default search"
        return f"Remove {wrong.path}, or put {right.path} ahead of it (it is found by {setting})."
    if right and wrong.loaded_by:
        return f"Install a build of what needs {wrong.soname} that is made for {titled_range(title, wanted)}."
    return f"Install {titled_range(title, wanted)} in place of {wrong.path}, or change the matrix."
