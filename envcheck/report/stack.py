"""The "Stack" table: each component's version, and where the copy that counts is."""

from collections.abc import Iterator
from typing import NamedTuple

from envcheck.core.components.spec import ComponentSpec
from envcheck.core.components.table import COMPONENTS
from envcheck.core.facts.components import Installation
from envcheck.core.facts.pod import ContainerChoice
from envcheck.core.facts.target import Facts
from envcheck.model.components import effective_installations
from envcheck.model.mpi import summarize_mpi
from envcheck.model.wording import describe_route, format_count
from envcheck.report.text import shorten_path

# Why a pod's container was the one to check
_CHOICES: dict[ContainerChoice, str] = {
    "annotation": "  (the pod's default container)",
    "gpus": "  (it asks for GPUs)",
    "first": "  (the first of several; add /CONTAINER for another)",
}


class StackRow(NamedTuple):
    """One copy of a component."""

    title: str
    version: str  # or why there is none
    where: str = ""


def list_stack_rows(facts: Facts) -> list[StackRow]:
    """Return the rows for the OS and the components of a target."""
    gpu_support = {title: note for title, _, note in summarize_mpi(facts)}

    rows: list[StackRow] = []
    if pod := facts.pod:
        where = pod.image + _CHOICES.get(pod.chosen_by, "")
        rows.append(StackRow("Container", pod.container, where))

    for spec in COMPONENTS:
        if spec.source == "program":
            continue  # build tools are listed by `inspect`
        if spec.name == "mpi" and spec.title not in gpu_support:
            continue  # "MPI" stands for an implementation that has a row of its own

        if spec.source != "os":
            rows += _describe_component(facts, spec, gpu_support.get(spec.title, ""))
        elif spec.always_shown:
            rows.append(StackRow("OS", facts.system.os or "not known"))

    return rows


def _describe_component(facts: Facts, spec: ComponentSpec, gpu_support: str) -> Iterator[StackRow]:
    component = facts.components.get(spec.name)
    copies, basis = effective_installations(facts, spec.name)
    if not copies and spec.always_shown:
        is_unseen = component is None or component.unseen
        yield StackRow(spec.title, "not seen" if is_unseen else _describe_absence(spec))

    other_copies = len(component.installations) - len(copies) if component else 0
    for copy in copies:
        notes = [_explain_choice(facts, spec, copy, basis), gpu_support]
        if other_copies:
            notes.append(format_count(other_copies, "other copy", "other copies"))

        where = ""
        if spec.source != "distribution":
            where = shorten_path(facts, copy.path)
        if any(notes):
            where += f"  ({'; '.join(filter(None, notes))})"

        yield StackRow(spec.title, copy.version or "version unknown", where)


def _describe_absence(spec: ComponentSpec) -> str:
    """Name the file that a library lacks, since a package may have that library built in."""
    if spec.source == "library":
        return f"no {spec.names[0]}.so"
    return "not installed"


def _explain_choice(facts: Facts, spec: ComponentSpec, copy: Installation, basis: str) -> str:
    """Return why this copy of a library is the one that counts, or "" if that needs no note."""
    if spec.source != "library":
        return ""
    if basis == "installed":
        return "not on the library search path"
    if basis == "default":
        return "no entry point loads it"

    for entry in facts.entry_points:
        for library in entry.libraries:
            if library.copy.path == copy.path and library.copy.via != "cache":
                return describe_route(library.copy)

    return ""
