"""Select the all-reduces that were run, and describe what their ranks did."""

from dataclasses import replace

from envcheck.core.facts.collectives import Rank, Run
from envcheck.core.findings import Evidence, Finding, Outcome, line
from envcheck.model.case import Case
from envcheck.model.wording import format_count, format_list

MAX_RANKS_SHOWN = 8
MAX_OUTPUT_LINES = 8
_VERB_BY_ENDING = {"hang": "hung", "crash": "crashed"}


def select_runs(case: Case, *kinds: str) -> list[Run]:
    """Return the all-reduces of these kinds.

    Those that found no GPU are left out, as are those asked for only by a `when` that is false.
    """
    if case.facts.collectives is None:
        return []

    labels = {entry.label for entry in case.entry_points}

    selected = []
    for run in case.facts.collectives.of_kind(*kinds):
        is_wanted = not run.entries or not labels.isdisjoint(run.entries)
        if is_wanted and run.ended != "no-gpu":
            selected.append(run)

    return selected


def is_declared(case: Case, run: Run) -> bool:
    """Return whether the matrix names the run's launcher, or one of its entry points."""
    names = (*run.entries, run.launcher)
    return any(case.declares(entry) for entry in case.entry_points if entry.label in names)


def has_split_world(run: Run) -> bool:
    """Return whether the processes started, but did not form the one world that was asked for."""
    if any(rank.size not in (None, run.expected) for rank in run.ranks):
        return True

    all_finished = bool(run.ranks) and all(rank.step == "done" for rank in run.ranks)
    return all_finished and not run.one_world


def has_started_nothing(run: Run) -> bool:
    """Return whether the launcher reported success and started nothing, which proves nothing."""
    return bool(run.launcher) and not run.ranks and run.detail == "exit status 0"


def is_slow(run: Run) -> bool:
    """Return whether the time ran out while the ranks were still at work."""
    return run.ended == "slow" and not run.worked


def downgrade_if_slow(run: Run, name: str, failure: Finding) -> Finding:
    """Return a run's failure, or an `unknown` if the run was only slow.

    The `unknown` stops the gate wherever the failure would.
    """
    if not is_slow(run):
        return failure

    return replace(
        failure,
        outcome=Outcome.UNKNOWN,
        message=f"Cannot determine whether an all-reduce {name} works: {describe_result(run)}.",
        fix="Raise --timeout, or run it when the machine is less busy.",
        declared=failure.blocks(),
    )


def describe_result(run: Run) -> str:
    """Return a clause that says how the run went, such as "2 ranks got the right sum"."""
    if run.worked:
        return f"{format_count(run.expected, 'rank')} got the right sum"
    if is_slow(run):
        return f"{run.detail}, in {_find_step_in_progress(run)}"
    if not run.ranks:
        return f"no rank started ({run.detail})"
    if has_split_world(run):
        return _describe_split(run)

    for rank in run.ranks:
        if rank.error:
            return _describe_error(rank)

    for rank in run.ranks:
        if rank.step != "done":
            verb = _VERB_BY_ENDING.get(run.ended, "stopped")
            return f"it {verb} in {rank.step} ({run.detail})"

    return _describe_wrong_sum(run)


def _find_step_in_progress(run: Run) -> str:
    for rank in run.ranks:
        if rank.step not in ("", "done"):
            return rank.step
    return "the start of the ranks"


def _describe_split(run: Run) -> str:
    worlds = [f"rank {rank.rank} of {rank.size}" for rank in run.ranks if rank.size is not None]
    if len(run.ranks) > 1 and set(worlds) == {"rank 0 of 1"}:
        return "each process was rank 0 of its own world, so nothing was exchanged"
    return (
        f"{format_count(run.expected, 'rank')} were requested, "
        f"but the processes reported {format_list(worlds)}"
    )


def _describe_error(rank: Rank) -> str:
    error = rank.error.splitlines()[0].removesuffix(".")
    if error.startswith(rank.step):
        return error
    return f"{rank.step} failed: {error}"


def _describe_wrong_sum(run: Run) -> str:
    wrong = next(rank for rank in run.ranks if rank.sum != run.total or not rank.uniform)
    if wrong.uniform:
        return f"rank {wrong.rank} got the sum {wrong.sum:g} instead of {run.total}"
    return f"rank {wrong.rank} got a wrong sum in part of its buffer"


def describe_ranks(run: Run) -> list[Evidence]:
    """Return a line for each of the first ranks, followed by the start of the run's output."""
    lines = []
    for rank in run.ranks[:MAX_RANKS_SHOWN]:
        if rank.size is not None:
            lines.append(line("process", _describe_rank(rank)))

    for text in run.output.splitlines()[:MAX_OUTPUT_LINES]:
        lines.append(line("output", text))

    return lines


def _describe_rank(rank: Rank) -> str:
    name = f"rank {rank.rank} of {rank.size}"
    if rank.node:
        name += f" on {rank.node}"

    if rank.sum is None:
        return f"{name}, in {rank.step}"
    return f"{name}, sum {rank.sum:g}"
