"""The two sets of facts, and what each of them cannot tell."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from envcheck.core.facts.target import Facts, GapTopic
from envcheck.core.kinds import Tier
from envcheck.core.plan import TIERS
from envcheck.core.redaction import SEARCH_VARIABLES
from envcheck.diff.model import Change, Unseen
from envcheck.matrix import Matrix
from envcheck.model.case import Case

Compared = Iterator[Change | Unseen]


@dataclass(frozen=True)
class Side:
    name: str
    facts: Facts
    matrix: Matrix
    is_saved: bool = False

    @cached_property
    def case(self) -> Case:
        return Case(self.facts, self.matrix)

    def gap(self, *topics: GapTopic) -> str:
        """Why something under these topics may be there and not in the facts; empty if nothing hides it."""
        return next((f"in {self.name}, {gap}" for gap in self.facts.unseen(*topics)), "")


@dataclass(frozen=True)
class Pair:
    before: Side
    after: Side

    def __iter__(self) -> Iterator[Side]:
        return iter((self.before, self.after))

    @property
    def tier(self) -> Tier:
        """The depth to which both were looked at."""
        return min((side.facts.tier for side in self), key=TIERS.index)

    @property
    def level(self) -> bool:
        return self.before.facts.tier == self.after.facts.tier

    @property
    def activated(self) -> tuple[str, ...]:
        """The variables that an ENTRYPOINT set on one side, where that of the other side was not run."""
        activations = [side.facts.activation for side in self if side.facts.activation]
        if all(each.applied for each in activations):
            return ()
        return tuple(name for each in activations if each.applied for name in each.changed)

    @property
    def other_jobs(self) -> bool:
        """Whether the two sets of facts may be about different interpreters and search paths for that reason."""
        return any(name in SEARCH_VARIABLES for name in self.activated)

    def caveats(self) -> Compared:
        if not self.level:
            tiers = ", and ".join(f"{side.name} at tier {side.facts.tier}" for side in self)
            yield Unseen(f"anything beyond tier {self.tier}", f"envcheck looked at {tiers}")
        if self.other_jobs:
            yield Unseen(
                "what loads, and Python's packages",
                "the ENTRYPOINT picks them, and was run on one side only",
            )


def at_tier(facts: Facts, tier: Tier) -> Facts:
    """Without what only running something beyond that tier showed."""
    if facts.tier == tier:
        return facts
    facts = replace(
        facts,
        tier=tier,
        kernels=None,
        collectives=None,
        node=None,
        checks=(),
        figures=(),
        gpu_limit="",
    )
    if tier != "static":
        return facts
    entries = (replace(entry, probe=None, observed=False) for entry in facts.entry_points)
    tools = facts.tools and replace(
        facts.tools, found=tuple(replace(each, error="") for each in facts.tools.found)
    )
    return replace(facts, entry_points=tuple(entries), tools=tools)
