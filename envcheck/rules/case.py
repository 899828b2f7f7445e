"""What a rule is given."""

from dataclasses import dataclass

from envcheck.core.facts import Facts
from envcheck.matrix import Matrix


@dataclass(frozen=True)
class Case:
    facts: Facts
    matrix: Matrix  # with every `when` that holds already applied
