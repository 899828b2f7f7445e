"""A matrix, once read and checked. In every table, None means "must not be there"."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import date
from typing import NamedTuple

from envcheck.core.version import Range

ANY = "*"  # in `env`: set, to any value

Versions = dict[str, Range | None]


class PlanNames(NamedTuple):
    imports: tuple[str, ...]
    commands: tuple[str, ...]
    variables: tuple[str, ...]


@dataclass(frozen=True)
class Waiver:
    rule: str
    reason: str
    subject: str | None = None  # exact or a glob; None is every subject
    until: date | None = None  # the last day on which it holds


@dataclass(frozen=True)
class When:
    """Constraints that apply if every component of the condition is as stated."""

    condition: Versions
    then: Matrix
    reason: str = ""

    @property
    def label(self) -> str:
        return spell(self.condition)

    @property
    def note(self) -> str:
        """The sentence, with a space before it, that ends the message of a finding that this causes."""
        if not self.condition:
            return ""
        reason = f": {self.reason.removesuffix('.')}" if self.reason else ""
        return f" This applies with {self.label}{reason}."


@dataclass(frozen=True)
class Matrix:
    name: str = ""
    accelerator: str | None = None
    imports: tuple[str, ...] = ()
    commands: tuple[str, ...] = ()
    require: Versions = field(default_factory=dict)
    packages: Versions = field(default_factory=dict)  # by normalised distribution name
    env: dict[str, str | None] = field(default_factory=dict)
    allow: tuple[Versions, ...] = ()
    when: tuple[When, ...] = ()
    waive: tuple[Waiver, ...] = ()
    # What `apply_conditions` folded into the fields above: the top level, then each `when` that holds.
    applied: tuple[When, ...] = ()

    @property
    def layers(self) -> tuple[When, ...]:
        """The sets of constraints in force, each with its reason. All of them must be met."""
        return self.applied or (When({}, self),)

    def note(self, entry_point: str) -> str:
        """`When.note` for an import or command that only a `when` asks for; otherwise empty."""
        asking = (layer for layer in self.layers if entry_point in layer.then.imports + layer.then.commands)
        return next((layer.note for layer in asking), "")

    def plan_names(self) -> PlanNames:
        """What the collector must look at, before anything tells which conditions hold."""
        parts = (self, *(when.then for when in self.when))
        return PlanNames(
            tuple(dict.fromkeys(name for part in parts for name in part.imports)),
            tuple(dict.fromkeys(name for part in parts for name in part.commands)),
            tuple(dict.fromkeys(name for part in parts for name in part.env)),
        )


def spell(versions: Versions) -> str:
    """A table of components in words, such as "cuda 12.4 and no nccl"."""
    return " and ".join(
        f"no {name}" if wanted is None else name if wanted.text == "*" else f"{name} {wanted.text}"
        for name, wanted in versions.items()
    )
