"""Groups nodes by a value, and says in words how the groups differ."""

from collections.abc import Mapping

from envcheck.node_names import format_ranges
from envcheck.rules.fleet.traits import ABSENT

ValuesByNode = Mapping[str, str | None]

_MAX_MINORITIES_SHOWN = 3
_MAX_RANGES_SHOWN = 6


def group_nodes(values: Mapping[str, object]) -> list[list[str]]:
    """Return the names of the nodes, in one list for each value."""
    groups: dict[object, list[str]] = {}
    for name, value in values.items():
        groups.setdefault(value, []).append(name)
    return list(groups.values())


def describe_difference(title: str, values: ValuesByNode, majority_suffix: str = "") -> str:
    """Return a sentence such as "n17 has driver 535.54, the other 127 have 550.54".

    It is empty if the nodes agree. `majority_suffix` follows "the other 127".
    """
    observed = {name: value for name, value in values.items() if value is not None}
    groups = sorted(group_nodes(observed), key=len, reverse=True)
    if len(groups) < 2:
        return ""

    majority, *minorities = groups
    clauses: list[str] = []
    for group in minorities[:_MAX_MINORITIES_SHOWN]:
        names = format_ranges(group, _MAX_RANGES_SHOWN)
        predicate = _describe_value(title, observed[group[0]], len(group), is_first=not clauses)
        clauses.append(f"{names} {predicate}")

    left_out = minorities[_MAX_MINORITIES_SHOWN:]
    if left_out:
        clauses.append(f"{sum(map(len, left_out))} more differ too")

    if len(majority) > len(minorities[0]):
        names = f"the other {len(majority)}{majority_suffix}"
    else:
        names = format_ranges(majority, _MAX_RANGES_SHOWN)
    predicate = _describe_value(title, observed[majority[0]], len(majority), is_first=False)
    clauses.append(f"{names} {predicate}")

    return ", ".join(clauses)


def _describe_value(title: str, value: str, node_count: int, *, is_first: bool) -> str:
    """Return a phrase such as "has driver 535.54". Only the first clause needs the title."""
    verb = "has" if node_count == 1 else "have"
    if value == ABSENT:
        return f"{verb} no {title}"

    if is_first:
        value = f"{title} {value}".lstrip()
    return f"{verb} {value}"
