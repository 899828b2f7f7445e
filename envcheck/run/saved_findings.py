"""What a saved run found across its nodes, such as an all-reduce. Their facts do not tell it, so it is kept."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from envcheck.core.facts.target import Facts
from envcheck.core.findings import Finding, Outcome
from envcheck.matrix import Matrix
from envcheck.model.report import NODES
from envcheck.model.stored_findings import NOT_ONE_JOB
from envcheck.rules.builtin import RULES
from envcheck.rules.engine.tags import Tag
from envcheck.rules.fleet.saved import SAVED_FACTS
from envcheck.rules.multinode import allreduce, builds
from envcheck.run.collection import TargetRun
from envcheck.targets.saved.target import Saved, SavedRun


def carried_over(members: Sequence[TargetRun], matrix: Matrix) -> list[Finding]:
    """Under the names that their targets have in this run."""
    files: dict[str, list[TargetRun]] = {}
    for member in members:
        files.setdefault(member.typed, []).append(member)
    findings: dict[tuple[str, str, str], Finding] = {}
    for own in files.values():
        kept = list(_kept(own))
        if matrix.job.get("together"):
            kept = list(_as_one_job(kept, own))
        for found in kept:
            name = found.target, found.rule, found.subject
            if name not in findings or (found.blocks() and not findings[name].blocks()):
                findings[name] = found
    return list(findings.values())


def _kept(members: list[TargetRun]) -> Iterator[Finding]:
    parent = members[0].parent
    saved = [(member.target, member.seen) for member in members if isinstance(member.target, Saved)]
    renamed = {target.group: seen.group for target, seen in saved} | {
        target.stored_name: seen.name for target, seen in saved
    }
    for found in parent.findings if isinstance(parent, Saved | SavedRun) else ():
        if RULES.has_tag(found.rule, Tag.MULTINODE):
            yield replace(_unwaived(found), target=renamed.get(found.target) or found.target)


def _unwaived(found: Finding) -> Finding:
    """The waivers that count are this matrix's, and how bad it was is no longer known."""
    if found.outcome is not Outcome.WAIVED:
        return found
    message = found.message.removesuffix(found.waiver_note)
    return replace(found, outcome=Outcome.UNKNOWN, message=message, waiver_note="", declared=True)


def _as_one_job(kept: list[Finding], members: list[TargetRun]) -> Iterator[Finding]:
    """The saved run may have taken them for separate machines, or for a job that nobody had declared."""
    tried = [found for found in kept if found.code != NOT_ONE_JOB]
    yield from tried
    rules = {found.rule for found in tried}
    if builds.JOB_BUILDS.name in rules:
        return
    if allreduce.JOB_ALLREDUCE.name not in rules:
        yield from _never_together(members)
        return
    groups: dict[str, dict[str, Facts]] = {}
    for seen in (member.seen for member in members):
        if seen.group and seen.facts:
            groups.setdefault(seen.group, {})[seen.name.rpartition("/")[2]] = seen.facts
    for group, nodes in groups.items():
        yield from (replace(found, target=group) for found in builds.judge(nodes) if len(nodes) > 1)


def _never_together(members: list[TargetRun]) -> Iterator[Finding]:
    message = "The matrix says that the nodes are one job, and these facts were saved without a run across them."
    fix = "Save them with `envcheck validate --json` and this matrix, all in one run."
    for seen in (member.seen for member in members):
        if seen.origin and seen.facts and seen.facts.system.kind in ("node", "container"):
            yield Finding(
                SAVED_FACTS, "job", Outcome.UNKNOWN, message, (), fix, True, seen.group or NODES
            )
