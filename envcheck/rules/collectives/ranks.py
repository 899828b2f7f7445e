"""How findings speak of an all-reduce that was run."""

from dataclasses import replace

from envcheck.core.facts.collectives import Rank, Run
from envcheck.core.findings import Evidence, Finding, Outcome, line
from envcheck.model.case import Case
from envcheck.model.wording import count, listed

MAX_RANKS, MAX_LINES = 8, 8


def runs(case: Case, *kinds: str) -> list[Run]:
    """Without those that only a `when` that does not hold asked for, and those that found no GPU."""
    labels = {entry.label for entry in case.entry_points}
    found = case.facts.collectives.of_kind(*kinds) if case.facts.collectives else []
    return [
        run
        for run in found
        if run.ended != "no-gpu" and (not run.entries or labels.intersection(run.entries))
    ]


def is_declared(case: Case, run: Run) -> bool:
    names = (*run.entries, run.launcher)
    return any(case.declares(entry) for entry in case.entry_points if entry.label in names)


def is_split(run: Run) -> bool:
    """Whether the processes came up, and not as the one world that was asked for."""
    return any(each.size not in (None, run.expected) for each in run.ranks) or (
        bool(run.ranks) and all(each.step == "done" for each in run.ranks) and not run.one_world
    )


def is_silent(run: Run) -> bool:
    """Whether the launcher reported success and started nothing, which proves nothing either way."""
    return bool(run.launcher) and not run.ranks and run.detail == "exit status 0"


def is_slow(run: Run) -> bool:
    return run.ended == "slow" and not run.worked


def unless_slow(run: Run, name: str, failure: Finding) -> Finding:
    """Return a run's failure, or an `unknown` if it was only slow. That stops the gate wherever the failure would."""
    if not is_slow(run):
        return failure

    return replace(
        failure,
        outcome=Outcome.UNKNOWN,
        message=f"Whether an all-reduce {name} works is not known: {what_happened(run)}.",
        fix="Raise --timeout, or run it when the machine is less busy.",
        declared=failure.blocks(),
    )


def what_happened(run: Run) -> str:
    """A clause."""
    if run.worked:
        return f"{count(run.expected, 'rank')} got the right sum"
    if is_slow(run):
        step = next(
            (rank.step for rank in run.ranks if rank.step not in ("", "done")),
            "the start of the ranks",
        )
        return f"{run.detail}, in {step}"
    if not run.ranks:
        return f"no rank started ({run.detail})"
    if is_split(run):
        seen = [f"rank {each.rank} of {each.size}" for each in run.ranks if each.size is not None]
        if len(run.ranks) > 1 and set(seen) == {"rank 0 of 1"}:
            return "each process was rank 0 of its own world, so nothing was exchanged"
        return f"{count(run.expected, 'rank')} were asked for, and there came {listed(seen)}"
    for each in run.ranks:
        if each.error:
            error = each.error.splitlines()[0].removesuffix(".")
            return error if error.startswith(each.step) else f"{each.step} failed: {error}"
    unfinished = [each for each in run.ranks if each.step != "done"]
    if unfinished:
        verb = {"hang": "hung", "crash": "crashed"}.get(run.ended, "stopped")
        return f"it {verb} in {unfinished[0].step} ({run.detail})"
    wrong = next(each for each in run.ranks if each.sum != run.total or not each.uniform)
    if wrong.uniform:
        return f"rank {wrong.rank} got the sum {wrong.sum:g}, and not {run.total}"
    return f"rank {wrong.rank} got a wrong sum in part of its buffer"


def evidence(run: Run) -> list[Evidence]:
    lines = [
        line("process", _state(each)) for each in run.ranks[:MAX_RANKS] if each.size is not None
    ]
    return lines + [line("output", text) for text in run.output.splitlines()[:MAX_LINES]]


def _state(rank: Rank) -> str:
    where = f" on {rank.node}" if rank.node else ""
    return f"rank {rank.rank} of {rank.size}{where}, " + (
        f"in {rank.step}" if rank.sum is None else f"sum {rank.sum:g}"
    )
