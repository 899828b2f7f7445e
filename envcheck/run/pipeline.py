"""One run: from the user's choices to a report. The command and the pytest plugin both go through here."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import date

from envcheck import matrix as matrices
from envcheck.core.agent import describe as what_failed
from envcheck.core.facts.target import Facts
from envcheck.core.findings import Finding
from envcheck.core.kinds import Tier
from envcheck.core.plan import TIERS, Plan
from envcheck.core.redaction.logins import without_login
from envcheck.errors import EnvcheckError, TargetError, UsageError
from envcheck.matrix import Matrix
from envcheck.matrix.hosts import with_hosts
from envcheck.model.own_hosts import with_own_host
from envcheck.model.progress import Progress
from envcheck.model.report import Inspected, Report
from envcheck.multinode import judge as multinode
from envcheck.multinode.jobs import JobMember
from envcheck.node_names import ranges
from envcheck.plugins.loading import load_plugins
from envcheck.rules.engine.waivers import UNUSED, apply_waivers
from envcheck.rules.evaluation import evaluate
from envcheck.rules.fleet.differences import compare
from envcheck.rules.target_error import TARGET_ERROR, report_target_error
from envcheck.run.collection import TargetRun, gather, members_of
from envcheck.run.job_keys import report_unused_job_keys
from envcheck.run.saved_findings import carried_over
from envcheck.run.unused_options import check_engine_options, check_platform
from envcheck.targets.base import Target
from envcheck.targets.saved.target import SavedRun
from envcheck.targets.schemes import open_target


@dataclass(frozen=True)
class Options:
    matrix: Sequence[str] = ()  # names or paths, merged in this order
    hosts: Sequence[str] = ()
    tier: Tier | None = None
    env: dict[str, str] = field(default_factory=dict)
    python: str | None = None
    engine: str | None = None
    engine_options: Sequence[str] = ()
    platform: str | None = None
    timeout: float = Plan.timeout
    strict: bool = False
    beside: Sequence[str] = ()  # the command's other targets, which an option may be meant for

    def load_matrix(self) -> Matrix:
        load_plugins()  # a matrix may name a plugin's components
        matrix = matrices.load(*self.matrix, rules=waivable()) if self.matrix else Matrix()
        return with_hosts(matrix, self.hosts)

    def open(self, name: str, progress: Progress) -> Target:
        return open_target(
            name,
            engine=self.engine,
            platform=self.platform,
            progress=progress,
            engine_options=self.engine_options,
            timeout=self.timeout,
        )


def waivable() -> set[str]:
    return set(load_plugins().rules) - {TARGET_ERROR.name}


def parse_env(settings: Sequence[str]) -> dict[str, str]:
    pairs = [setting.partition("=") for setting in settings]
    for name, equals, _ in pairs:
        if not (name and equals):
            which = (
                repr(name) if re.fullmatch(r"[A-Z][A-Z_]*", name) else "one of them"
            )  # or it may be a value
            raise UsageError(f"--env takes KEY=VALUE, and {which} has no {'=' if name else 'KEY'}.")
    return {name: value for name, _, value in pairs}


def inspect(name: str, options: Options, matrix: Matrix, progress: Progress) -> Inspected:
    """One target, or a cluster of one node. Raises TargetError, and UsageError if the name stands for several."""
    with _open([name], options, progress) as members:
        if len(members) > 1:
            names = [member.seen.name for member in members]
            example = f"{name}#{names[0]}" if isinstance(members[0].parent, SavedRun) else names[0]
            message = f"{name} stands for {len(names)} targets ({ranges(names, 4)}). Name one, such as {example}"
            raise UsageError(without_login(message, name))
        (member,) = _gather(members, options, matrix, progress)
    seen = _with_hosts(member.seen, matrix)
    if seen.error is not None:
        raise TargetError(seen.error)
    return seen


def inspect_all(name: str, options: Options, matrix: Matrix, progress: Progress) -> list[Inspected]:
    """Everything that a name stands for. One that could not be inspected has an `error`."""
    with _open([name], options, progress) as members:
        return [
            _with_hosts(member.seen, matrix)
            for member in _gather(members, options, matrix, progress)
        ]


def validate(names: Sequence[str], options: Options, matrix: Matrix, progress: Progress) -> Report:
    """A target that cannot be inspected is a finding, and the others are still judged."""
    with _open(names, options, progress) as members:
        members = _gather(members, options, matrix, progress)
        judged = [_judge(member, options, matrix) for member in members]
        together = _across(members, [own for _, own in judged], options, matrix, progress)
    targets = tuple(target for target, _ in judged)
    findings = (
        [found for _, own in judged for found in own]
        + together
        + carried_over(members, matrix)
        + _compared(targets)
    )
    errors = [
        report_target_error(target.name, target.error)
        for target in targets
        if target.error is not None
    ]
    waived = apply_waivers(findings, matrix.waive, date.today())
    # Whether a waiver is needed cannot be told while a target is unseen.
    kept = [found for found in waived if not (errors and found.rule == UNUSED.name)]
    return Report(targets, tuple(errors + kept), options.strict)


def judge(target: Inspected, options: Options, matrix: Matrix) -> Report:
    """The report on facts that `inspect` gathered, which may have been for another matrix."""
    target, findings = _judge(TargetRun(target.name, None, None, target), options, matrix)
    if target.error is not None:
        raise TargetError(target.error)
    return Report(
        (target,), tuple(apply_waivers(findings, matrix.waive, date.today())), options.strict
    )


def _plan(options: Options, matrix: Matrix) -> Plan:
    """Each member gets its own tier, unless one is named."""
    wanted = matrix.plan_names()
    return Plan(
        python=options.python,
        env=options.env,
        imports=wanted.imports,
        commands=wanted.commands,
        variables=wanted.variables,
        timeout=options.timeout,
        checks=matrix.check,
        components=load_plugins().components,
    )


def _open(
    names: Sequence[str], options: Options, progress: Progress
) -> contextlib.AbstractContextManager[list[TargetRun]]:
    check_engine_options([*names, *options.beside], options.engine, options.engine_options)
    return members_of(names, options.open, progress)


def _gather(
    members: list[TargetRun], options: Options, matrix: Matrix, progress: Progress
) -> list[TargetRun]:
    members = gather(
        members, _plan(options, matrix), options.tier, bool(matrix.reference), progress
    )
    return check_platform(members, options.beside, options.platform)


def _across(
    members: list[TargetRun],
    node_findings: list[list[Finding]],
    options: Options,
    matrix: Matrix,
    progress: Progress,
) -> list[Finding]:
    """Saved facts take no part: nothing can be run there."""
    gathered = [
        JobMember(member.seen.group or member.seen.name, member.target, member.seen.facts, own)
        for member, own in zip(members, node_findings, strict=True)
        if member.target and member.seen.facts and not member.seen.origin
    ]
    tier = options.tier or max(
        (each.facts.tier for each in gathered), key=TIERS.index, default="static"
    )
    findings = multinode.judge(
        gathered, replace(_plan(options, matrix), tier=tier), matrix, progress
    )
    return [*findings, *report_unused_job_keys(gathered, matrix)]


def _with_hosts(target: Inspected, matrix: Matrix) -> Inspected:
    return (
        replace(target, hosts=tuple(with_own_host(target.facts, matrix).hosts))
        if target.facts
        else target
    )


def _judge(member: TargetRun, options: Options, matrix: Matrix) -> tuple[Inspected, list[Finding]]:
    target, facts = member.seen, member.seen.facts
    if facts is None:
        return target, []
    tier = options.tier or (facts.asked.tier if facts.asked else None)
    try:
        with blame_saved_facts([target]):
            findings = evaluate(
                facts,
                matrix,
                rules=load_plugins().rules,
                target=target.name,
                asked_tier=tier,
                is_saved=bool(target.origin),
            )
            return _with_hosts(target, matrix), findings
    except TargetError as error:
        return member.failed(str(error)).seen, []


@contextlib.contextmanager
def blame_saved_facts(targets: Sequence[Inspected]) -> Iterator[None]:
    """Blames a crash on saved facts, if there are any: a file may have the right shape and impossible values."""
    try:
        yield
    except Exception as error:
        saved = " or ".join(target.name for target in targets if target.origin)
        if not saved or isinstance(error, EnvcheckError | OSError):
            raise
        cause = f"these facts cannot be judged, and may have been edited ({what_failed(error)})."
        raise TargetError(f"{saved}: {cause}") from None


def _compared(targets: Sequence[Inspected]) -> list[Finding]:
    fleets: dict[str, dict[str, Facts]] = {}
    for target in targets:
        if target.fleet and target.facts:
            fleets.setdefault(target.fleet, {})[target.name] = target.facts
    return [found for name, nodes in fleets.items() for found in compare(nodes, name)]
