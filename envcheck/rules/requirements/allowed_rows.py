"""`[[allow]]`: the combinations of components that are accepted."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from envcheck.core.facts.target import Facts
from envcheck.core.findings import Evidence, Finding, line
from envcheck.matrix import Versions, When, describe_versions
from envcheck.model.case import Case
from envcheck.model.components import advise_on_unknown, describe_component, is_satisfied
from envcheck.model.three_valued import all_hold, any_holds, number_repeats
from envcheck.rules.engine.define import rule
from envcheck.rules.engine.tags import Tag
from envcheck.rules.engine.uncertain_env import SEARCH_VARIABLES, failures_rest_on
from envcheck.rules.requirements.answers import Answer, report_answer


class _RowResult(NamedTuple):
    """How the target compares with one row."""

    number: int  # from 1
    versions: Versions
    answers: dict[str, bool | None]  # by component; None if it cannot be told

    @property
    def holds(self) -> bool | None:
        return all_hold(self.answers.values())

    @property
    def distance(self) -> tuple[int, int, int]:
        """A sort key that puts first the row to which the target comes nearest."""
        counts = Counter(self.answers.values())
        return counts[False], counts[None], -counts[True]

    def list_components(self, holds: bool | None) -> list[str]:
        """Return the names of the components that have this answer."""
        return [name for name, answer in self.answers.items() if answer is holds]


@rule("version-matrix", tags=[Tag.VERSIONS], rests_on=failures_rest_on(*SEARCH_VARIABLES))
def version_matrix(case: Case) -> Iterator[Finding]:
    """The components together match one [[allow]] row.

    Cause: In every row, at least one component does not match the row.

    Fix: Change what differs from the nearest row, or add a row for this combination once it is
    tested.
    """
    layers = [layer for layer in case.matrix.layers if layer.then.allow]
    subjects = number_repeats(map(_choose_subject, layers))

    for subject, layer in zip(subjects, layers, strict=True):
        answer = _judge_rows(case.facts, layer.then.allow)
        yield report_answer(subject, answer, layer)


def _choose_subject(layer: When) -> str:
    if layer.condition:
        return f"allow if {layer.label}"
    return "allow"


def _judge_rows(facts: Facts, rows: tuple[Versions, ...]) -> Answer:
    results = []
    for number, row in enumerate(rows, start=1):
        answers = {name: is_satisfied(facts, name, wanted) for name, wanted in row.items()}
        results.append(_RowResult(number, row, answers))

    holds = any_holds(result.holds for result in results)
    nearest = min(results, key=lambda result: result.distance)
    deciding = nearest.list_components(holds)

    label = f"row {nearest.number} ({describe_versions(nearest.versions)})"
    states = "; ".join(describe_component(facts, name) for name in deciding)

    if holds:
        message = f"The target matches [[allow]] {label}: {states}."
        fix = ""
    elif holds is None:
        message = f"Cannot determine whether the target matches [[allow]] {label}: {states}."
        fix = advise_on_unknown(facts, deciding[0])
    else:
        unmet = {name: nearest.versions[name] for name in deciding}
        message = f"No [[allow]] row matches. The nearest is {label}, but {states}."
        fix = f"Change the target to have {describe_versions(unmet)}, or add a row that it matches."

    evidence = tuple(map(_describe_row, results))
    return Answer(holds=holds, message=message, evidence=evidence, fix=fix)


def _describe_row(result: _RowResult) -> Evidence:
    names = ", ".join(result.list_components(result.holds))
    if result.holds:
        verdict = "matches"
    elif result.holds is None:
        verdict = f"cannot determine {names}"
    else:
        verdict = f"differs in {names}"

    return line(f"row {result.number}", describe_versions(result.versions), verdict)
