"""One run: from the user's choices to a report. The command and the pytest plugin both go through here."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date

from envcheck import matrix as matrices
from envcheck.core.findings import Finding, Outcome
from envcheck.core.plan import Plan
from envcheck.errors import TargetError, UsageError
from envcheck.matrix import Matrix
from envcheck.matrix.hosts import with_hosts
from envcheck.report.model import Inspected, Report
from envcheck.rules import RULES, evaluate
from envcheck.rules.needs import with_own_host
from envcheck.rules.registry import describe
from envcheck.rules.waivers import apply_waivers
from envcheck.targets import Progress, Target, open_target

TARGET_ERROR = describe(
    "target-error",
    """The target could not be inspected, so nothing is known about it.

    Cause: The image or container does not exist, the engine is not running, or the collector was ended.
    The exit status is 3, and no waiver applies.

    Fix: The message gives the engine's own words and what to change.
    """,
)


@dataclass(frozen=True)
class Options:
    matrix: str | None = None
    hosts: Sequence[str] = ()
    tier: str | None = None
    env: dict[str, str] = field(default_factory=dict)
    python: str | None = None
    engine: str | None = None
    engine_options: Sequence[str] = ()
    platform: str | None = None
    timeout: float = Plan.timeout
    strict: bool = False

    def load_matrix(self) -> Matrix:
        matrix = Matrix() if self.matrix is None else matrices.load(self.matrix, rules=set(RULES) - {TARGET_ERROR})
        return with_hosts(matrix, self.hosts)

    def open(self, name: str, progress: Progress) -> Target:
        return open_target(
            name, engine=self.engine, platform=self.platform, progress=progress, engine_options=self.engine_options
        )


def parse_env(settings: Sequence[str]) -> dict[str, str]:
    pairs = [setting.partition("=") for setting in settings]
    for name, equals, _ in pairs:
        if not (name and equals):
            raise UsageError(f"--env takes KEY=VALUE, and {name!r} has no {'=' if name else 'KEY'}.")
    return {name: value for name, _, value in pairs}


def inspect(name: str, options: Options, matrix: Matrix, progress: Progress) -> Inspected:
    """Raises TargetError."""
    target = options.open(name, progress)
    wanted = matrix.plan_names()
    plan = Plan(
        tier=options.tier or target.default_tier,
        python=options.python,
        env=options.env,
        imports=wanted.imports,
        commands=wanted.commands,
        variables=wanted.variables,
        timeout=options.timeout,
        checks=matrix.check,
    )
    facts = target.gather(plan, progress)
    return Inspected(name, target.id, facts, tuple(with_own_host(facts, matrix).hosts))


def validate(names: Sequence[str], options: Options, matrix: Matrix, progress: Progress) -> Report:
    """A target that cannot be inspected is a finding, and the others are still judged."""
    targets, findings, errors = [], [], []
    for name in dict.fromkeys(names):
        try:
            target = inspect(name, options, matrix, progress)
        except TargetError as error:
            target = Inspected(name, None, None)
            fix = "Remove that cause and run again."
            errors.append(Finding(TARGET_ERROR, name, Outcome.UNKNOWN, str(error), (), fix, True, name))
        targets.append(target)
        if target.facts is not None:
            findings += evaluate(target.facts, matrix, target=name, asked_tier=options.tier)
    waived = apply_waivers(findings, matrix.waive, date.today())
    # Whether a waiver is needed cannot be told while a target is unseen.
    kept = [found for found in waived if not (errors and found.rule == "waiver-unused")]
    return Report(tuple(targets), tuple(errors + kept), options.strict)
