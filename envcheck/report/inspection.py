"""`envcheck inspect`: what is there, which copy loads, and why."""

from collections.abc import Iterator

from rich.console import Console

from envcheck.core.components.table import COMPONENTS
from envcheck.core.facts.components import Installation
from envcheck.core.facts.loading import EntryPoint
from envcheck.core.facts.target import Facts
from envcheck.model.report import Inspected, Report
from envcheck.model.wording import count, listed, route
from envcheck.node_names import ranges
from envcheck.report.folding import sections
from envcheck.report.terminal import MOST_RANGES, show_heading, show_table


def show_inspection(out: Console, report: Report, verbose: bool) -> None:
    """Of nodes with the same stack, the first is shown."""
    for fold in (fold for section in sections(report) for fold in section.folds):
        if fold.first.facts is not None:
            others = ranges(
                (target.name for target in fold.targets[1:]), None if verbose else MOST_RANGES
            )
            show_facts(out, fold.first, fold.first.facts, verbose)
            show_table(out, "With the same OS and components", [(others,)] * bool(others))


def show_facts(out: Console, target: Inspected, facts: Facts, verbose: bool) -> None:
    show_heading(out, target)
    show_table(out, "System", list(_system(facts)))
    for spec in COMPONENTS:
        component = facts.components.get(spec.name)
        if component and spec.source in ("library", "subject", "program"):
            rows = [row for copy in component.installations for row in _installation(facts, copy)]
            show_table(
                out,
                spec.title,
                rows
                or [("not seen" if component.unseen else "not installed",)] * spec.always_shown,
            )
    shown = [
        entry
        for entry in facts.entry_points
        if verbose or entry.kind != "extension" or entry.problems
    ]
    show_table(out, "Entry points", [(entry.label, entry.origin, _state(entry)) for entry in shown])
    for entry in shown if verbose else ():
        show_table(
            out,
            entry.label,
            [(each.name, each.copy.path, route(each.copy)) for each in entry.libraries],
        )
    distributions = sorted(
        facts.python.distributions if facts.python else (), key=lambda found: found.name
    )
    rows = [
        (d.name, d.version, d.installer + " (editable)" * d.editable + " (hidden)" * (not d.active))
        for d in distributions
    ]
    show_table(out, "Python distributions", list(rows))
    show_table(out, "Variables", list(facts.env.items()))
    show_table(out, "Not seen", [(gap.subject, gap.reason) for gap in facts.gaps])


def _system(facts: Facts) -> Iterator[tuple[str, ...]]:
    system, python, activation = facts.system, facts.python, facts.activation
    yield "OS", f"{system.os or 'not known'}, {system.machine}"
    yield (
        "Python",
        f"{python.version}  {python.path}, by {python.chosen_by}" if python else "none on PATH",
    )
    if system.user:
        yield "User", system.user
    if activation:
        yield "ENTRYPOINT", "applied" if activation.applied else f"not applied: {activation.reason}"
    if facts.tier_limit:
        yield "Static only", facts.tier_limit


def _installation(facts: Facts, copy: Installation) -> Iterator[tuple[str, ...]]:
    yield copy.version or "unknown", copy.path
    libraries = [(entry, library) for entry in facts.entry_points for library in entry.libraries]
    how = next(
        (route(library.copy) for _, library in libraries if library.copy.path == copy.path), ""
    )
    hider = next(
        (library for _, library in libraries if any(h.path == copy.path for h in library.hidden)),
        None,
    )
    if copy.loaded_by:
        yield "", f"loaded by {listed(copy.loaded_by)}: {how}"
    elif hider:
        yield "", f"hidden by {hider.copy.path}: {route(hider.copy)}"
    elif how:
        yield "", "a private copy of the package that bundles it"
    else:
        yield "", "the default; no entry point loads it" if copy.default else "not loaded"
    if copy.evidence:
        yield "", f"version from: {', '.join(copy.evidence)}"


def _state(entry: EntryPoint) -> str:
    if entry.path is None and not (entry.probe and entry.probe.result == "ok"):
        return entry.unknown or "not found"
    notes = [
        f"{count(len(entry.libraries), 'library', 'libraries')}, {'observed' if entry.observed else 'predicted'}"
    ]
    notes += [f"ran: {entry.probe.result} in {entry.probe.seconds:g} s"] if entry.probe else []
    notes += [f"from the host: {listed(entry.host_provided)}"] if entry.host_provided else []
    notes += [
        f"{problem.kind}: {problem.name or listed(problem.lacks)}" for problem in entry.problems[:3]
    ]
    return "; ".join([*notes, *filter(None, [entry.unknown])])
