"""A report arranged for people, with like nodes folded: what the HTML and the Markdown both show."""

from collections import Counter
from functools import cached_property
from typing import NamedTuple

from envcheck.core.findings import Finding, Outcome
from envcheck.matrix import Matrix
from envcheck.model.report import Report
from envcheck.model.rule_names import TARGET_ERROR
from envcheck.model.wording import count, listed
from envcheck.report.folding import Fold, Section, ranges, sections


class Item(NamedTuple):
    """A finding, once for all the targets that have it."""

    number: int
    finding: Finding
    blocks: bool
    where: str
    section: int
    lines: tuple[int, ...]  # of the grid


class Cell(NamedTuple):
    verdict: str  # pass, warn, unknown, fail or error
    causes: list[Item]


class Line(NamedTuple):
    """Targets that are alike, and how they fare on each host. `fold` is None for a cluster as a whole."""

    number: int
    name: str
    section: int
    fold: Fold | None
    overall: Cell
    on_hosts: dict[str, Cell]


class Overview:
    def __init__(self, report: Report, matrix: Matrix, tests_passed: bool = True) -> None:
        self.report = report
        self.matrix = matrix
        self.tests_passed = tests_passed
        self.sections = sections(report)
        self.verdict = report.verdict if tests_passed or report.exit_status else "fail"
        self._folds = [
            (index, fold) for index, section in enumerate(self.sections) for fold in section.folds
        ]
        self._line_of = {
            target.name: line
            for line, (_, fold) in enumerate(self._folds)
            for target in fold.targets
        }

    @cached_property
    def items(self) -> list[Item]:
        """What fails the run first."""
        shared = [
            (index, each) for index, section in enumerate(self.sections) for each in section.shared
        ]
        strict = self.report.strict
        shared.sort(
            key=lambda pair: (not pair[1].finding.blocks(strict), pair[1].finding.outcome.rank)
        )
        items = []
        for number, (index, (found, names)) in enumerate(shared):
            lines = tuple(sorted({self._line_of[name] for name in names}))
            items.append(
                Item(
                    number, found, found.blocks(strict), ranges(names) or found.target, index, lines
                )
            )
        return items

    @cached_property
    def lines(self) -> list[Line]:
        """Those that fail first."""
        troubles = [item for item in self.items if item.blocks or item.finding.outcome in _DOUBTS]
        own: dict[int, list[Item]] = {}
        for item in troubles:
            for line in item.lines or [len(self._folds) + item.section]:
                own.setdefault(line, []).append(item)
        lines = [
            self._line(line, index, fold, own.pop(line, []))
            for line, (index, fold) in enumerate(self._folds)
        ]
        for line, causes in own.items():
            index = causes[0].section
            name = (
                f"{self.sections[index].name}, as a whole"
                if self.sections[index].name
                else "the matrix"
            )
            lines.append(Line(line, name, index, None, _cell(causes), {}))
        return sorted(lines, key=lambda line: _WORST_FIRST.index(line.overall.verdict))

    @cached_property
    def hosts(self) -> list[str]:
        return list(dict.fromkeys(host for _, fold in self._folds for host in fold.first.hosts))

    @property
    def title(self) -> str:
        return listed([section.name for section in self.sections if section.folds], 2)

    @property
    def tally(self) -> dict[str, int]:
        counts = Counter(item.finding.outcome for item in self.items)
        return {outcome.value: counts[outcome] for outcome in Outcome if counts[outcome]}

    @property
    def sentence(self) -> str:
        """The verdict in words, none of them the target's."""
        report = self.report
        verdicts = Counter(map(report.verdict_of, report.targets))
        blocking = sum(item.blocks for item in self.items if item.finding.rule != TARGET_ERROR)
        parts = [f"{count(verdicts['error'], 'target')} could not be inspected."] * bool(
            verdicts["error"]
        )
        if blocking:
            strictly = (
                "" if any(found.blocks() for found in report.findings) else ", because of --strict"
            )
            parts.append(f"{count(blocking, 'finding fails', 'findings fail')} the run{strictly}.")
        parts += ["The run of your own tests failed."] * (not self.tests_passed)
        parts = parts or ["Nothing that was checked fails."]
        if len(report.targets) > 1:
            parts.append(f"{verdicts['pass']:,} of {len(report.targets):,} targets passed.")
        return " ".join(parts)

    def node_verdicts(self, section: Section) -> list[tuple[str, str]]:
        """Each target's name and verdict, in the order named."""
        names = {target.name for target in section.targets}
        verdicts = {line.number: line.overall.verdict for line in self.lines}
        return [
            (each.name, verdicts[self._line_of[each.name]])
            for each in self.report.targets
            if each.name in names
        ]

    def _line(self, number: int, section: int, fold: Fold, causes: list[Item]) -> Line:
        on_hosts = {}
        for host in fold.first.hosts:
            verdict, findings = self.report.on_host(fold.first, host)
            named = {(found.rule, found.outcome, found.host) for found in findings}
            own = [
                item
                for item in causes
                if (item.finding.rule, item.finding.outcome, item.finding.host) in named
            ]
            own.sort(key=lambda item: not item.finding.host)
            on_hosts[host] = Cell("warn" if verdict == "pass" and findings else verdict, own)
        overall = Cell("error", causes) if fold.verdict == "error" else _cell(causes)
        return Line(number, fold.name, section, fold, overall, on_hosts)


_DOUBTS = (Outcome.WARN, Outcome.UNKNOWN)
_WORST_FIRST = ("fail", "error", "warn", "pass")


def _cell(causes: list[Item]) -> Cell:
    blocking = [item for item in causes if item.blocks]
    once: dict[tuple[str, str], Item] = {}
    for item in blocking or causes:
        once.setdefault((item.finding.rule, item.finding.subject), item)
    return Cell("fail" if blocking else "warn" if causes else "pass", list(once.values()))
