"""`[[allow]]`: the combinations of components that are accepted."""

from collections import Counter
from collections.abc import Iterator

from envcheck.core.facts.target import Facts
from envcheck.core.findings import Finding, line
from envcheck.matrix import Versions, spell
from envcheck.model.answers import every, numbered, some
from envcheck.model.case import Case
from envcheck.model.components import doubt_fix, satisfied, state
from envcheck.rules.engine.define import rule
from envcheck.rules.engine.tags import Tag
from envcheck.rules.engine.uncertain_env import SEARCH_VARIABLES, failures_rest_on
from envcheck.rules.requirements.answers import Answer, answered


@rule("version-matrix", tags=[Tag.VERSIONS], rests_on=failures_rest_on(*SEARCH_VARIABLES))
def version_matrix(case: Case) -> Iterator[Finding]:
    """The components together match one [[allow]] row.

    Cause: In every row, at least one component is not as the row states.

    Fix: Change what differs from the nearest row, or add a row for this combination once it is tested.
    """
    layers = [layer for layer in case.matrix.layers if layer.then.allow]
    subjects = numbered(
        f"allow if {layer.label}" if layer.condition else "allow" for layer in layers
    )
    for subject, layer in zip(subjects, layers, strict=True):
        yield answered(subject, _rows(case.facts, layer.then.allow), layer)


def _rows(facts: Facts, rows: tuple[Versions, ...]) -> Answer:
    answers = [
        {name: satisfied(facts, name, wanted) for name, wanted in row.items()} for row in rows
    ]
    holds = some(every(row.values()) for row in answers)
    nearest = min(range(len(rows)), key=lambda index: _distance(answers[index]))
    row, label = rows[nearest], f"row {nearest + 1} ({spell(rows[nearest])})"
    evidence = tuple(
        line(f"row {n + 1}", spell(rows[n]), _verdict(each)) for n, each in enumerate(answers)
    )
    off = [name for name, answer in answers[nearest].items() if answer is holds]
    found = "; ".join(state(facts, name) for name in off)
    if holds:
        return Answer(True, f"The target matches [[allow]] {label}: {found}.", evidence)
    if holds is None:
        message = f"Whether the target matches [[allow]] {label} cannot be told: {found}."
        return Answer(None, message, evidence, doubt_fix(facts, off[0]))
    fix = f"Change the target to have {spell({name: row[name] for name in off})}, or add a row that it matches."
    return Answer(
        False, f"No [[allow]] row matches. The nearest is {label}, but {found}.", evidence, fix
    )


def _distance(answers: dict[str, bool | None]) -> tuple[int, int, int]:
    counts = Counter(answers.values())
    return counts[False], counts[None], -counts[True]


def _verdict(answers: dict[str, bool | None]) -> str:
    holds = every(answers.values())
    names = ", ".join(name for name, answer in answers.items() if answer is holds)
    return (
        "matches" if holds else f"cannot tell {names}" if holds is None else f"differs in {names}"
    )
