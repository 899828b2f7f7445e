"""Keys of a matrix that were accepted, and that no rule could use."""

from collections.abc import Collection, Iterator, Sequence

from envcheck.core.engine import Registry
from envcheck.core.findings import Finding, Outcome
from envcheck.core.kinds import Stack
from envcheck.matrix import Matrix
from envcheck.model.case import Case
from envcheck.model.stacks import ACCELERATOR_TITLES, stacks_used
from envcheck.model.wording import format_list
from envcheck.rules.engine.define import define_rule_without_check
from envcheck.rules.engine.tags import Tag
from envcheck.rules.engine.waivers import fails_the_run

MATRIX_UNUSED = define_rule_without_check(
    "matrix-unused",
    """A key of the matrix had no effect on this run.

    Cause: `accelerator` names a GPU stack of which the target shows no trace, `providers` is set
    without a `fabric`, `[job]` joins targets that do not run, or one of its `addresses` matches no
    target. The outcome is `unknown`, which fails with `--strict`.

    Fix: Correct the key that the finding names, or remove it.
    """,
)


def report_unused_keys(
    case: Case, findings: Sequence[Finding], rules: Registry
) -> Iterator[Finding]:
    """Yield a finding for each key that had no effect on a target, given the other findings."""
    matrix = case.matrix
    if matrix.providers and matrix.fabric is None:
        message = (
            f"The verbs providers ({format_list(matrix.providers)}) were not checked: "
            "the matrix has no `fabric`."
        )
        yield _report_unused_key(
            "providers", message, fix='Add one, such as fabric = "infiniband".'
        )

    stack = matrix.accelerator
    if stack in ("cuda", "rocm") and not _was_accelerator_judged(case, stack, findings, rules):
        message = (
            f"The matrix asks for {ACCELERATOR_TITLES[stack]}, and nothing that uses it was found."
        )
        fix = (
            "Specify what the job runs with `imports` and `commands`, or its Python with --python."
        )
        yield _report_unused_key("accelerator", message, fix)


def _was_accelerator_judged(
    case: Case, stack: Stack, findings: Sequence[Finding], rules: Registry
) -> bool:
    if stack in stacks_used(case) or case.hosts(stack):
        return True

    has_verdict = any(rules.has_tag(finding.rule, Tag.ACCELERATOR) for finding in findings)
    return has_verdict or any(fails_the_run(finding, case.matrix.waive) for finding in findings)


def report_outside_the_job() -> Finding:
    """Return the finding for a target that `together` cannot join with the others."""
    message = "The matrix says that the targets are one job, and no all-reduce can reach this one."
    fix = "Name running containers, ssh hosts or Slurm nodes."
    return _report_unused_key("job.together", message, fix)


def report_unused_addresses(matrix: Matrix, nodes: Collection[str]) -> Iterator[Finding]:
    """Yield a finding if an address matches no node while a node has none, as after a typo."""
    addresses = matrix.job.get("addresses", {})
    unused = [name for name in addresses if name not in nodes]
    without_address = [node for node in nodes if node not in addresses]

    if unused and without_address and len(nodes) > 1:
        message = f"The address of {format_list(unused)} was not used: no target has that name."
        fix = f"Correct the name. These targets have no address: {format_list(without_address)}."
        yield _report_unused_key("job.addresses", message, fix)


def _report_unused_key(key: str, message: str, fix: str) -> Finding:
    return Finding(
        rule=MATRIX_UNUSED.name, subject=key, outcome=Outcome.UNKNOWN, message=message, fix=fix
    )
