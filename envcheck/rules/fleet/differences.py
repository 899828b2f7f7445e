"""Names the nodes that differ from the others."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from envcheck.core.facts.target import Facts
from envcheck.core.findings import Finding, Outcome, line
from envcheck.model.rule_names import EVERYTHING, NODE_DIFFERS
from envcheck.model.wording import count
from envcheck.node_names import ranges, short
from envcheck.rules.engine.define import describe
from envcheck.rules.fleet import traits
from envcheck.rules.fleet.traits import NONE, Hardware, Trait

DIFFERS = describe(
    NODE_DIFFERS,
    """Some nodes of a cluster differ from the others.

    Cause: An update reached only some of them, or a GPU or a port was lost. Software that differs between nodes
    with the same CPU architecture and GPU model warns, and so do a few nodes with fewer GPUs or slower ports than
    their like. Other hardware, and what goes with it, passes and is shown: a partition may be mixed on purpose.

    Fix: Bring the odd nodes in line or drain them. If the difference is meant, waive its subject.
    """,
)
MOST_VALUES, MOST_RANGES, MOST_LINES = 3, 6, 8
_ALIGN = "Bring the odd nodes in line with the others, or waive this if the difference is meant."
_LOST = "Drain those nodes, and look in their kernel log for {}. Waive this if they are built so."

Values = Mapping[str, str | None]  # by node


class _Difference(NamedTuple):
    sentence: str
    is_odd: bool


def compare(nodes: Mapping[str, Facts], target: str) -> list[Finding]:
    """The findings about a set of nodes, given by name."""
    if len(nodes) < 2:
        return []
    names = short(list(nodes))
    found = list(
        _Fleet({names[name]: facts for name, facts in nodes.items()}, target).differences()
    )
    message = f"The {len(nodes)} nodes agree in all that was seen of their hardware and software."
    return found or [Finding(DIFFERS.name, EVERYTHING, Outcome.PASS, message, target=target)]


class _Fleet:
    def __init__(self, nodes: dict[str, Facts], target: str) -> None:
        self._nodes, self._target = nodes, target
        self._hardware = {name: traits.hardware(facts) for name, facts in nodes.items()}
        self._kinds = _grouped(
            (name, (each.machine, each.model)) for name, each in self._hardware.items()
        )
        self._alike = " of that kind" * (len(self._kinds) > 1)

    def differences(self) -> Iterator[Finding]:
        machines = {name: each.machine or None for name, each in self._hardware.items()}
        yield from self._finding("cpu", [_Difference(_sentence("CPU", machines), False)], "")
        yield from self._gpus()
        yield from self._ports()
        by_trait: dict[Trait, dict[str, str | None]] = {}
        for name, facts in self._nodes.items():
            for trait, value in traits.software(facts):
                by_trait.setdefault(trait, {})[name] = value
        for trait, values in by_trait.items():
            yield from self._finding(trait.subject, self._within_kinds(trait.title, values), _ALIGN)
        for subject, read in (("packages", traits.packages), ("variables", traits.variables)):
            tables = {
                name: table
                for name, facts in self._nodes.items()
                if (table := read(facts)) is not None
            }
            yield from self._finding(subject, self._of_tables(tables), _ALIGN)

    def _gpus(self) -> Iterator[Finding]:
        models = {name: each.model for name, each in self._hardware.items()}
        without = sum(model == NONE for model in models.values())
        differences = [_Difference(_sentence("GPU", models), _are_few(without, len(models)))]
        yield from self._finding(
            "gpu-model", differences, _LOST.format("why the driver did not load")
        )
        differences = []
        for kind in self._kinds:
            counts = {name: number for name in kind if (number := self._hardware[name].gpus)}
            words = {name: count(number, "GPU") for name, number in counts.items()}
            fewer = (
                [number for number in counts.values() if number < max(counts.values())]
                if _differ(words)
                else []
            )
            # Nobody builds a node with seven GPUs.
            is_odd = any(number % 2 and number > 3 for number in fewer) or _lag(counts)
            differences.append(_Difference(_sentence("", words, self._alike), is_odd))
        yield from self._finding(
            "gpu-count", differences, _LOST.format("a GPU that fell off the bus")
        )

    def _ports(self) -> Iterator[Finding]:
        seen = {
            name: ports for name, facts in self._nodes.items() if (ports := traits.ports(facts))
        }
        builds: list[tuple[str, Hardware]] = [(name, self._hardware[name]) for name in seen]
        differences = [
            _Difference(
                _sentence("active ports", {name: seen[name][1] for name in alike}, self._alike),
                _lag({name: seen[name][0] for name in alike}),
            )
            for alike in _grouped(builds)
        ]
        yield from self._finding(
            "ports", differences, _LOST.format("a link that is down or slow; `ibstat` shows it")
        )

    def _within_kinds(self, title: str, values: Values) -> list[_Difference]:
        if not _differ(values):
            return []
        sentences = (
            _sentence(title, {name: values.get(name) for name in kind}, self._alike)
            for kind in self._kinds
        )
        odd = [_Difference(sentence, True) for sentence in sentences if sentence]
        return odd or [_Difference(_sentence(title, values), False)]

    def _of_tables(self, tables: dict[str, dict[str, str]]) -> list[_Difference]:
        distinct = {frozenset(table.items()) for table in tables.values()}
        uneven = (
            frozenset.union(*distinct) - frozenset.intersection(*distinct)
            if distinct
            else frozenset()
        )
        return [
            difference
            for key in sorted({key for key, _ in uneven})
            for difference in self._within_kinds(
                key, {name: table.get(key, NONE) for name, table in tables.items()}
            )
        ]

    def _finding(self, subject: str, differences: list[_Difference], fix: str) -> Iterator[Finding]:
        real = sorted(
            (each for each in differences if each.sentence), key=lambda each: not each.is_odd
        )
        if not real:
            return
        first, *others = real
        evidence = [line("also", each.sentence) for each in others[:MOST_LINES]]
        evidence += [line("", f"and {len(others) - MOST_LINES} more")] * (len(others) > MOST_LINES)
        outcome = Outcome.WARN if first.is_odd else Outcome.PASS
        yield Finding(
            DIFFERS.name,
            subject,
            outcome,
            f"{first.sentence}.",
            tuple(evidence),
            fix * first.is_odd,
            target=self._target,
        )


def _sentence(title: str, values: Values, others: str = "") -> str:
    """Such as "n17 has driver 535.54, the other 127 have 550.54". Empty if they agree."""
    groups = sorted(
        _grouped(pair for pair in values.items() if pair[1] is not None), key=len, reverse=True
    )
    if len(groups) < 2:
        return ""
    usual, *odd = groups
    clauses: list[str] = []
    is_titled = False
    for group in [*odd[:MOST_VALUES], usual]:
        value = values[group[0]]
        is_the_rest = group is usual and len(usual) > len(odd[0])
        if group is usual and len(odd) > MOST_VALUES:
            clauses.append(f"{sum(map(len, odd[MOST_VALUES:]))} more differ too")
        who = f"the other {len(group)}{others}" if is_the_rest else ranges(group, MOST_RANGES)
        what = (
            f"no {title}" if value == NONE else value if is_titled else f"{title} {value}".lstrip()
        )
        is_titled = True
        clauses.append(f"{who} {'has' if len(group) == 1 else 'have'} {what}")
    return ", ".join(clauses)


def _grouped(pairs: Iterable[tuple[str, object]]) -> list[list[str]]:
    groups: dict[object, list[str]] = {}
    for name, value in pairs:
        groups.setdefault(value, []).append(name)
    return list(groups.values())


def _differ(values: Values) -> bool:
    return len(set(values.values()) - {None}) > 1


def _lag(amounts: Mapping[str, float]) -> bool:
    """Whether a few have less than the usual amount."""
    groups = _grouped(amounts.items())
    usual = amounts[max(groups, key=len)[0]] if groups else 0
    return any(amounts[group[0]] < usual and _are_few(len(group), len(amounts)) for group in groups)


def _are_few(some: int, total: int) -> bool:
    """Too few to be a part of the cluster that was built so."""
    return (some == 1 and total > 2) or 0 < some * 20 <= total
