"""From the names that the user typed to the facts of every member, in the order named."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from envcheck.core.facts.asked import Asked
from envcheck.core.facts.target import Facts
from envcheck.core.kinds import Tier
from envcheck.core.plan import Plan
from envcheck.core.redaction.logins import without_login
from envcheck.errors import EnvcheckError, TargetError
from envcheck.model.progress import Progress
from envcheck.model.report import NODES, Inspected
from envcheck.run.pool import PoolTask, side_by_side
from envcheck.targets.base import BaseTarget, Target
from envcheck.targets.saved.target import Saved, SavedRun, fingerprint


@dataclass(frozen=True)
class TargetRun:
    typed: str  # the name that it came under, which may hold a login
    parent: Target | None  # what that name opened
    target: Target | None  # None if the name could not be opened
    seen: Inspected

    def failed(self, cause: str) -> "TargetRun":
        return replace(
            self, seen=replace(self.seen, facts=None, error=without_login(cause, self.typed))
        )


@contextlib.contextmanager
def members_of(
    names: Sequence[str], open_target: Callable[[str, Progress], Target], progress: Progress
) -> Iterator[list[TargetRun]]:
    """Everything that the names stand for, which can be reached until the exit. Nothing is gathered yet."""
    typed = list(dict.fromkeys(names))

    def opened(index: int, note: Progress) -> Target | TargetError:
        try:
            with _masking(typed[index], note) as masked:
                return open_target(typed[index], masked)
        except TargetError as error:
            return error

    parents = side_by_side(
        [PoolTask(without_login(name, name), 1.0) for name in typed], opened, progress, "found"
    )
    with contextlib.ExitStack() as stack:
        entered = (
            _enter(name, parent, stack, progress)
            for name, parent in zip(typed, parents, strict=True)
        )
        yield list(_distinct([member for members in entered for member in members]))


def gather(
    members: list[TargetRun], plan: Plan, tier: Tier | None, measures: bool, progress: Progress
) -> list[TargetRun]:
    """With their facts, or why they have none. `tier` is the one that the user named."""
    machine = threading.Lock()

    def gathered(index: int, note: Progress) -> TargetRun:
        member, target = members[index], members[index].target
        if target is None:
            return member
        try:
            with _masking(member.typed, note) as masked:
                own = replace(plan, tier=tier or target.default_tier)
                # Two targets on this machine would share its GPUs, and spoil each other's figures.
                is_alone = target.weight >= 1 and (measures or own.tier == "gpu")
                with machine if is_alone else contextlib.nullcontext():
                    if is_alone and len(members) > 1:
                        masked("starting")  # which ends here if the run was stopped meanwhile
                    facts = target.gather(own, masked)
        except TargetError as error:
            return member.failed(str(error))
        facts = facts if isinstance(target, Saved) else _stamped(facts, plan, tier)
        return replace(
            member, seen=replace(member.seen, id=target.id, facts=facts, digest=target.digest)
        )

    return side_by_side(
        [PoolTask(member.seen.name, _weight(member.target)) for member in members],
        gathered,
        progress,
    )


def _enter(
    typed: str, parent: Target | TargetError, stack: contextlib.ExitStack, progress: Progress
) -> list[TargetRun]:
    name = without_login(typed, typed)
    unopened = TargetRun(typed, None, None, Inspected(name, None, None))
    if isinstance(parent, TargetError):
        return [unopened.failed(str(parent))]
    try:
        with _masking(typed, progress) as masked:
            targets = stack.enter_context(parent.members(masked))
    except TargetError as error:
        return [unopened.failed(str(error))]
    if not targets:
        return [unopened.failed(f"{name} has no nodes.")]
    return [
        TargetRun(typed, parent, target, _labelled(typed, parent, target, len(targets)))
        for target in targets
    ]


def _labelled(typed: str, parent: Target, target: Target, count: int) -> Inspected:
    name = without_login(typed if target is parent else target.name, typed)
    if isinstance(target, Saved):
        group = target.group if isinstance(parent, SavedRun) else None
        return Inspected(
            name, target.id, None, group=group, digest=target.digest, origin=target.origin
        )
    group = without_login(typed, typed)
    return Inspected(name, None, None, group=None if count == 1 and name == group else group)


def _distinct(members: list[TargetRun]) -> Iterator[TargetRun]:
    """A node that two names lead to is gathered once. Anything else that shares a name gets a number."""
    taken = {NODES: 1}

    def unique(name: str) -> str:
        numbered = name
        while numbered in taken:
            taken[name] += 1
            numbered = f"{name} ({taken[name]})"
        taken[numbered] = 1
        return numbered

    pairs = dict.fromkeys((member.typed, member.seen.group) for member in members)
    groups = {(typed, group): group and unique(group) for typed, group in pairs}
    reached: set[str] = set()
    for member in members:
        seen, target = member.seen, member.target
        if target is not None and not isinstance(target, Saved):
            address = member.typed if target is member.parent else target.name
            if address in reached:
                continue
            reached.add(address)
        yield replace(
            member,
            seen=replace(seen, name=unique(seen.name), group=groups[member.typed, seen.group]),
        )


@contextlib.contextmanager
def _masking(typed: str, progress: Progress) -> Iterator[Progress]:
    """Keeps a login in the target's name out of its progress and its errors."""
    try:
        yield lambda step: progress(without_login(step, typed))
    except EnvcheckError as error:
        error.args = (without_login(str(error), typed),)
        raise


def _stamped(facts: Facts, plan: Plan, tier: Tier | None) -> Facts:
    checks = {check.name: fingerprint(check) for check in plan.checks}
    return replace(facts, asked=Asked(tier, plan.imports, plan.commands, checks))


def _weight(target: Target | None) -> float:
    return target.weight if target else BaseTarget.weight
