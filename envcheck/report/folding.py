"""Says once what many nodes have in common.

`sections(report)` holds every target and every finding of a report, in the order named:

    for section in sections(report):       an image, a cluster, or what concerns the matrix ("")
        for fold in section.folds:         its nodes with the same findings and stack, the largest fold first
            fold.name, fold.verdict        "slurm://n[1-16,18-128]", "pass"
            fold.first, fold.findings      the node that stands for the others, and its findings
        section.findings                   about the set as a whole, such as node-differs
        section.shared                     all of the above, each finding once, with the nodes that have it

Findings are the same if they differ only in a host name, a time, a measured figure or a program's own output.
"""

import re
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from envcheck.core.facts.target import Facts
from envcheck.core.findings import Finding, Outcome
from envcheck.model.components import effective_installations
from envcheck.model.report import Inspected, Report, urgency
from envcheck.node_names import ranges, short

__all__ = ["Fold", "Section", "Shared", "ranges", "sections"]

_WORD = re.compile(r"[\w-]+")
_NUMBER = r"-?\d+(?:\.\d+)?(?:e[+-]?\d+)?"
_VARYING = re.compile(
    rf"(?<![\w.]){_NUMBER}(?= ?(?:m?s|[GM]i?[Bb]/s)\b)|\b(?:GPU|MIG)-[0-9a-f-]{{8,}}|\b0x[0-9a-f]{{8,}}"
)
_OWN_TO_A_NODE = ("output", "stderr", "measured")  # labels of evidence


@dataclass(frozen=True)
class Fold:
    targets: tuple[Inspected, ...]
    findings: tuple[Finding, ...]  # of the first target, in order
    verdict: str  # pass, fail or error

    @property
    def first(self) -> Inspected:
        return self.targets[0]

    @property
    def name(self) -> str:
        return ranges(target.name for target in self.targets)


class Shared(NamedTuple):
    finding: Finding  # as the first of them has it
    names: tuple[str, ...]  # of the targets that have it; empty for a finding about the set


@dataclass(frozen=True)
class Section:
    name: str
    folds: tuple[Fold, ...]  # none if the findings' target is not one that was inspected
    findings: tuple[Finding, ...]
    shared: tuple[Shared, ...]  # in order

    @cached_property
    def targets(self) -> list[Inspected]:
        return [target for fold in self.folds for target in fold.targets]


def sections(report: Report) -> list[Section]:
    likeness = _Likeness(report.targets)
    sets: dict[Hashable, dict[Hashable, list[Inspected]]] = {}
    for target in report.targets:
        key = likeness.of_target(target, report.about(target.name))
        # Saved images fold only where they are alike, and those that were looked at just now never do.
        home = target.fleet or (key if target.origin else (target.name,))
        sets.setdefault(home, {}).setdefault(key, []).append(target)
    names = {target.name for target in report.targets}
    wide = {name: found for name, found in report.by_target.items() if name not in names}
    made = []
    for alike in sets.values():
        folds = [
            Fold(tuple(own), tuple(report.about(own[0].name)), report.verdict_of(own[0]))
            for own in sorted(alike.values(), key=lambda own: (own[0].facts is None, -len(own)))
        ]
        first = folds[0].first
        is_alone = len(folds) == 1 and len(folds[0].targets) == 1 and not first.group
        name = first.fleet if first.fleet and not is_alone else folds[0].name
        made.append(_section(name, folds, wide.pop(name, []), likeness))
    return made + [
        _section(name, [], wide[name], likeness) for name in sorted(wide, key=lambda name: not name)
    ]


def _section(name: str, folds: list[Fold], own: list[Finding], likeness: "_Likeness") -> Section:
    holders: dict[Hashable, tuple[Finding, list[str]]] = {}
    for fold in folds:
        for found in fold.findings:
            names = holders.setdefault(likeness.of_finding(found), (found, []))[1]
            names += (target.name for target in fold.targets)
    shared = [Shared(found, tuple(names)) for found, names in holders.values()] + [
        Shared(each, ()) for each in own
    ]
    return Section(
        name,
        tuple(folds),
        tuple(own),
        tuple(sorted(shared, key=lambda each: urgency(each.finding))),
    )


class _Likeness:
    """Keys that are equal for what may be folded."""

    def __init__(self, targets: Iterable[Inspected]) -> None:
        nodes = [target for target in targets if target.fleet]
        names = [*short([node.name for node in nodes]).values(), *(node.name for node in nodes)]
        names += (node.facts.system.hostname for node in nodes if node.facts)
        # Every node's name is masked on every node, so that one called "gpu" does not set itself apart.
        labels = (re.split("[/@]", name)[-1].partition(".")[0] for name in names)
        self._hosts = {label for label in labels if not label.isdecimal()}
        self._plain: dict[str, str] = {}

    def of_target(self, target: Inspected, findings: list[Finding]) -> Hashable:
        return frozenset(map(self.of_finding, findings)), target.facts and _stack(target.facts)

    def of_finding(self, found: Finding) -> Hashable:
        is_shown = found.outcome not in (Outcome.PASS, Outcome.SKIP)
        texts = [found.subject, _without_figures(found), found.fix]
        for detail in found.details:
            if is_shown and detail.label not in _OWN_TO_A_NODE:
                texts += [detail.label or "", *detail.values]

        if found.subject == found.target:
            texts = [text.replace(found.target, "") for text in texts]
        return (
            found.rule,
            found.outcome,
            found.host,
            found.declared,
            *map(self._without_particulars, texts),
        )

    def _without_particulars(self, text: str) -> str:
        if text not in self._plain:
            nameless = _WORD.sub(lambda word: "\0" if word[0] in self._hosts else word[0], text)
            self._plain[text] = _VARYING.sub("\0", nameless)
        return self._plain[text]


def _without_figures(finding: Finding) -> str:
    """Return the message without the figure that it quotes from its `measured` evidence."""
    figures = [
        re.escape(value)
        for detail in finding.details
        if detail.label == "measured"
        for value in detail.values[:1]
    ]
    if not figures:
        return finding.message
    return re.sub(rf"(?<![\w.])({'|'.join(figures)})(?![\w.])", "\0", finding.message, count=1)


def _stack(facts: Facts) -> Hashable:
    present = (name for name, component in facts.components.items() if component.installations)
    copies = frozenset(
        (name, copy.version, copy.path)
        for name in present
        for copy in effective_installations(facts, name)[0]
    )
    return facts.tier, facts.system.os, facts.system.machine, copies
