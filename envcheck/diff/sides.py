"""The two sets of facts, and what each of them cannot tell."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from envcheck.core.facts.target import Facts, GapTopic
from envcheck.core.kinds import Tier
from envcheck.core.plan import TIERS
from envcheck.core.redaction import SEARCH_VARIABLES
from envcheck.diff.model import Change, NotCompared
from envcheck.matrix import Matrix
from envcheck.model.case import Case

ComparisonResults = Iterator[Change | NotCompared]


@dataclass(frozen=True)
class Side:
    """One of the two targets."""

    name: str
    facts: Facts
    matrix: Matrix
    is_saved: bool = False

    @cached_property
    def case(self) -> Case:
        return Case(self.facts, self.matrix)

    def describe_gap(self, *topics: GapTopic) -> str:
        """Return why the facts may lack something under these topics, or "" if nothing hides it."""
        gaps = self.facts.unseen(*topics)
        if not gaps:
            return ""
        return f"in {self.name}, {gaps[0]}"


@dataclass(frozen=True)
class Pair:
    """Both targets. Iterating gives `before`, then `after`."""

    before: Side
    after: Side

    def __iter__(self) -> Iterator[Side]:
        return iter((self.before, self.after))

    @property
    def common_tier(self) -> Tier:
        """The depth to which both were looked at."""
        return min(self.before.facts.tier, self.after.facts.tier, key=TIERS.index)

    @property
    def has_equal_tiers(self) -> bool:
        return self.before.facts.tier == self.after.facts.tier

    @property
    def one_sided_variables(self) -> tuple[str, ...]:
        """The variables that one side's ENTRYPOINT set, if the other side's was not run."""
        activations = [side.facts.activation for side in self if side.facts.activation]
        if all(activation.applied for activation in activations):
            return ()

        names: list[str] = []
        for activation in activations:
            if activation.applied:
                names.extend(activation.changed)
        return tuple(names)

    @property
    def has_one_sided_search_paths(self) -> bool:
        """Whether an ENTRYPOINT that was run on one side only set a search path.

        The two sets of facts may then be about different interpreters and libraries.
        """
        return any(name in SEARCH_VARIABLES for name in self.one_sided_variables)


def list_limits(pair: Pair) -> ComparisonResults:
    """Yield what cannot be compared because the two sides were not looked at in the same way."""
    if not pair.has_equal_tiers:
        tiers = ", and ".join(f"{side.name} at tier {side.facts.tier}" for side in pair)
        yield NotCompared(f"anything beyond tier {pair.common_tier}", f"envcheck inspected {tiers}")

    if pair.has_one_sided_search_paths:
        yield NotCompared(
            "what loads, and Python's packages",
            "the ENTRYPOINT picks them, and was run on one side only",
        )


def find_changed_values(old: dict[str, str], new: dict[str, str]) -> list[str]:
    """Return the keys whose values differ. An empty value is not known, so it is no change."""
    return [key for key in old if old[key] and new[key] and old[key] != new[key]]


def limit_to_tier(facts: Facts, tier: Tier) -> Facts:
    """Return the facts without what was learned only by running something beyond this tier."""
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

    entry_points = tuple(replace(entry, probe=None, observed=False) for entry in facts.entry_points)
    tools = facts.tools
    if tools:
        found = tuple(replace(tool, error="", untried="") for tool in tools.found)
        uses = tuple(replace(use, compiler=replace(use.compiler, builds=())) for use in tools.uses)
        tools = replace(tools, found=found, uses=uses)

    return replace(facts, entry_points=entry_points, tools=tools)
