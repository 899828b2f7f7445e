"""Names the nodes that differ from the others."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from envcheck.core.facts.target import Facts
from envcheck.core.findings import Finding, Outcome, line
from envcheck.model.rule_names import ALL_NODES_SUBJECT, NODE_DIFFERS
from envcheck.model.wording import format_count
from envcheck.node_names import shorten_names
from envcheck.rules.engine.define import define_rule_without_check
from envcheck.rules.fleet import traits
from envcheck.rules.fleet.groups import ValuesByNode, describe_difference, group_nodes
from envcheck.rules.fleet.traits import ABSENT, Trait

DIFFERS = define_rule_without_check(
    NODE_DIFFERS,
    """Some nodes of a cluster differ from the others.

    Cause: An update reached only some of them, or a GPU or a port was lost. Software that differs
    between nodes with the same CPU architecture and GPU model warns, and so do a few nodes with
    fewer GPUs or slower ports than similar nodes. Different hardware, and the software that goes
    with it, passes and is shown: a partition may be mixed on purpose.

    Fix: Make the differing nodes match the others, or drain them. If the difference is intended,
    waive its subject.
    """,
)

_MAX_EVIDENCE_LINES = 8
# Up to one node in this many is too few to be a part of the cluster that was built differently.
_FEW_IS_ONE_IN = 20

_FIX_ALIGN = (
    "Make the differing nodes match the others, or waive this finding if the difference is "
    "intended."
)
_FIX_DRAIN = (
    "Drain those nodes, and look in their kernel log for {}. Waive this finding if they are "
    "built that way on purpose."
)


class _Difference(NamedTuple):
    sentence: str  # empty if the nodes agree
    is_suspicious: bool  # it looks like a fault, and not like a cluster that is mixed on purpose


def compare_nodes(nodes: Mapping[str, Facts], target: str) -> list[Finding]:
    """Return the findings about how a set of nodes, given by name, differ from each other."""
    if len(nodes) < 2:
        return []

    short_names = shorten_names(list(nodes))
    fleet = _Fleet({short_names[name]: facts for name, facts in nodes.items()}, target)
    findings = list(fleet.report_differences())
    if findings:
        return findings

    message = f"The {len(nodes)} nodes match in all hardware and software that was inspected."
    return [Finding(DIFFERS.name, ALL_NODES_SUBJECT, Outcome.PASS, message, target=target)]


class _Fleet:
    """The nodes to compare. Those with the same CPU architecture and GPU model are of one kind."""

    def __init__(self, nodes: dict[str, Facts], target: str) -> None:
        self._nodes = nodes
        self._target = target
        self._hardware = {name: traits.read_hardware(facts) for name, facts in nodes.items()}

        kinds_by_node = {
            name: (hardware.machine, hardware.gpu_model)
            for name, hardware in self._hardware.items()
        }
        self._kinds = group_nodes(kinds_by_node)
        self._kind_suffix = " of that kind" if len(self._kinds) > 1 else ""

    def report_differences(self) -> Iterator[Finding]:
        """Yield a finding for each subject in which the nodes differ."""
        yield from self._compare_cpus()
        yield from self._compare_gpu_models()
        yield from self._compare_gpu_counts()
        yield from self._compare_ports()
        yield from self._compare_software()
        yield from self._compare_tables("packages", traits.read_packages)
        yield from self._compare_tables("variables", traits.read_variables)

    def _compare_cpus(self) -> Iterator[Finding]:
        machines = {name: hardware.machine or None for name, hardware in self._hardware.items()}
        difference = _Difference(describe_difference("CPU", machines), is_suspicious=False)
        yield from self._report("cpu", [difference], fix="")

    def _compare_gpu_models(self) -> Iterator[Finding]:
        models = {name: hardware.gpu_model for name, hardware in self._hardware.items()}
        without_gpus = list(models.values()).count(ABSENT)

        sentence = describe_difference("GPU", models)
        difference = _Difference(sentence, is_suspicious=_is_few(without_gpus, len(models)))
        fix = _FIX_DRAIN.format("why the driver did not load")
        yield from self._report("gpu-model", [difference], fix)

    def _compare_gpu_counts(self) -> Iterator[Finding]:
        differences = []
        for kind in self._kinds:
            counts = {}
            phrases = {}
            for name in kind:
                gpu_count = self._hardware[name].gpu_count
                if gpu_count:
                    counts[name] = gpu_count
                    phrases[name] = format_count(gpu_count, "GPU")

            sentence = describe_difference("", phrases, self._kind_suffix)
            is_suspicious = _has_unlikely_gpu_count(counts) or _has_few_below_usual(counts)
            differences.append(_Difference(sentence, is_suspicious))

        fix = _FIX_DRAIN.format("a GPU that fell off the bus")
        yield from self._report("gpu-count", differences, fix)

    def _compare_ports(self) -> Iterator[Finding]:
        ports = {}
        hardware = {}
        for name, facts in self._nodes.items():
            active_ports = traits.read_ports(facts)
            if active_ports is not None:
                ports[name] = active_ports
                hardware[name] = self._hardware[name]

        differences = []
        for group in group_nodes(hardware):
            descriptions = {name: ports[name].description for name in group}
            rates = {name: ports[name].total_rate for name in group}

            sentence = describe_difference("active ports", descriptions, self._kind_suffix)
            differences.append(_Difference(sentence, is_suspicious=_has_few_below_usual(rates)))

        fix = _FIX_DRAIN.format("a link that is down or slow; `ibstat` shows it")
        yield from self._report("ports", differences, fix)

    def _compare_software(self) -> Iterator[Finding]:
        values_by_trait: dict[Trait, dict[str, str | None]] = {}
        for name, facts in self._nodes.items():
            for trait, value in traits.read_software(facts):
                values_by_trait.setdefault(trait, {})[name] = value

        for trait, values in values_by_trait.items():
            differences = self._find_differences(trait.title, values)
            yield from self._report(trait.subject, differences, _FIX_ALIGN)

    def _compare_tables(
        self, subject: str, read_table: Callable[[Facts], dict[str, str] | None]
    ) -> Iterator[Finding]:
        """Compare a table that each node has, such as its packages, key by key."""
        tables = {}
        for name, facts in self._nodes.items():
            table = read_table(facts)
            if table is not None:
                tables[name] = table

        differences = []
        for key in _list_differing_keys(tables):
            values = {name: table.get(key, ABSENT) for name, table in tables.items()}
            differences += self._find_differences(key, values)

        yield from self._report(subject, differences, _FIX_ALIGN)

    def _find_differences(self, title: str, values: ValuesByNode) -> list[_Difference]:
        """Return the differences within each kind of node, or else the one between the kinds."""
        observed = set(values.values()) - {None}
        if len(observed) < 2:
            return []

        within_kinds = []
        for kind in self._kinds:
            values_of_kind = {name: values.get(name) for name in kind}
            sentence = describe_difference(title, values_of_kind, self._kind_suffix)
            if sentence:
                within_kinds.append(_Difference(sentence, is_suspicious=True))

        if within_kinds:
            return within_kinds
        return [_Difference(describe_difference(title, values), is_suspicious=False)]

    def _report(self, subject: str, differences: list[_Difference], fix: str) -> Iterator[Finding]:
        """Yield one finding for all differences in a subject, with the suspicious ones first."""
        differences = [difference for difference in differences if difference.sentence]
        if not differences:
            return

        first, *others = sorted(differences, key=lambda difference: not difference.is_suspicious)
        evidence = [line("also", other.sentence) for other in others[:_MAX_EVIDENCE_LINES]]
        if len(others) > _MAX_EVIDENCE_LINES:
            evidence.append(line("", f"and {len(others) - _MAX_EVIDENCE_LINES} more"))

        yield Finding(
            rule=DIFFERS.name,
            subject=subject,
            outcome=Outcome.WARN if first.is_suspicious else Outcome.PASS,
            message=f"{first.sentence}.",
            details=tuple(evidence),
            fix=fix if first.is_suspicious else "",
            target=self._target,
        )


def _list_differing_keys(tables: dict[str, dict[str, str]]) -> list[str]:
    """Return the keys that do not have the same value in every table, sorted."""
    distinct_tables = {frozenset(table.items()) for table in tables.values()}
    if not distinct_tables:
        return []

    in_any = frozenset.union(*distinct_tables)
    in_all = frozenset.intersection(*distinct_tables)
    return sorted({key for key, _ in in_any - in_all})


def _has_unlikely_gpu_count(counts: Mapping[str, int]) -> bool:
    """Return whether a node has fewer GPUs than another, and an odd number above three.

    Nobody builds a node with seven GPUs.
    """
    highest = max(counts.values(), default=0)
    return any(3 < number < highest and number % 2 == 1 for number in counts.values())


def _has_few_below_usual(amounts: Mapping[str, float]) -> bool:
    """Return whether a few nodes have less than the usual amount."""
    groups = group_nodes(amounts)
    if not groups:
        return False

    largest_group = max(groups, key=len)
    usual = amounts[largest_group[0]]
    return any(amounts[group[0]] < usual and _is_few(len(group), len(amounts)) for group in groups)


def _is_few(node_count: int, total: int) -> bool:
    """Return whether so many nodes are too few to have been built differently on purpose."""
    if node_count == 1 and total > 2:
        return True
    return 0 < node_count * _FEW_IS_ONE_IN <= total
