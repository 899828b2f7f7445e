"""Which of a matrix's `[[when]]` blocks apply to a target."""

from dataclasses import replace
from typing import NamedTuple

from envcheck.core.facts.target import Facts
from envcheck.matrix import Matrix, When, constrain
from envcheck.model.components import is_satisfied
from envcheck.model.three_valued import all_hold, number_repeats


class UndecidedBlock(NamedTuple):
    """A block of which it cannot be told whether it applies."""

    subject: str
    when: When
    components: list[str]  # those of its condition that are in doubt


def apply_conditions(facts: Facts, matrix: Matrix) -> tuple[Matrix, list[UndecidedBlock]]:
    """Return the matrix with every `when` that holds applied, and the undecided blocks."""
    applied = replace(matrix, when=())
    undecided = []

    subjects = number_repeats(when.label for when in matrix.when)
    for subject, when in zip(subjects, matrix.when, strict=True):
        answers = {
            name: is_satisfied(facts, name, wanted) for name, wanted in when.condition.items()
        }
        holds = all_hold(answers.values())

        if holds:
            applied = constrain(applied, when)
        elif holds is None:
            in_doubt = [name for name, answer in answers.items() if answer is None]
            undecided.append(UndecidedBlock(subject, when, in_doubt))

    return applied, undecided
