"""Whether the launcher's node can log in to the others."""

from collections.abc import Iterator

from envcheck.core.findings import Finding, Outcome, line
from envcheck.model.wording import format_count, format_list
from envcheck.rules.engine.define import define_rule_without_check
from envcheck.rules.engine.tags import Tag
from envcheck.rules.multinode.results import AllReduceResult, Logins

JOB_SSH = define_rule_without_check(
    "job-ssh",
    """The first node of a job cannot log in to another over ssh, as mpirun and horovodrun must.

    Cause: No sshd listens on the job's port, the key is not authorised, the host key is unknown, or
    the containers share no network. This is only a warning if nothing shows that a job uses the
    launcher.

    Fix: Start sshd on every node, authorise one key on all of them, and set `ssh_port` under [job]
    if it is not 22.
    """,
    tags=[Tag.MULTINODE],
)

_MAX_EVIDENCE_LINES = 8


def judge_logins(trial: AllReduceResult) -> Iterator[Finding]:
    """Yield the verdict on the ssh logins of an all-reduce, if its launcher needs any."""
    logins = trial.logins
    if logins is None:
        return

    if logins.refused:
        yield _report_refusals(trial, logins)
    else:
        others = format_count(len(trial.nodes) - 1, "other node")
        message = f"{logins.origin} logs in to the {others} of the job."
        yield Finding(JOB_SSH.name, "ssh", Outcome.PASS, message)


def _report_refusals(trial: AllReduceResult, logins: Logins) -> Finding:
    outcome = Outcome.FAIL if trial.is_used else Outcome.WARN
    nodes = format_list(list(logins.refused))
    first_reason = next(iter(logins.refused.values()))

    if not first_reason:
        message = (
            f"The job's nodes cannot reach each other: there is no network address for {nodes}."
        )
        fix = (
            "Start the containers on one network (--network NAME), or set `addresses` under [job]."
        )
        return Finding(JOB_SSH.name, "ssh", outcome, message, fix=fix)

    message = (
        f"{trial.config.launcher} cannot start its ranks: "
        f"{logins.origin} cannot log in to {nodes} over ssh."
    )
    evidence = tuple(line("ssh", f"{node}: {reason}") for node, reason in logins.refused.items())
    return Finding(
        rule=JOB_SSH.name,
        subject="ssh",
        outcome=outcome,
        message=message,
        details=evidence[:_MAX_EVIDENCE_LINES],
        fix=_choose_fix(logins, first_reason, nodes),
    )


def _choose_fix(logins: Logins, reason: str, nodes: str) -> str:
    """Return the fix for the reason that ssh gave."""
    origin = logins.origin
    port = f"port {logins.port}" if logins.port else "ssh's port"

    if "cannot be started" in reason:
        return f"Install OpenSSH's client on {origin}."
    if "Connection refused" in reason:
        return f"Start sshd on {nodes} at {port}, or set its port as `ssh_port` under [job]."
    if "Permission denied" in reason:
        return (
            f"Put the public key of {origin} in ~/.ssh/authorized_keys on {nodes}, "
            "with no passphrase."
        )
    if "Host key" in reason:
        return (
            f"Add the host key of {nodes} to known_hosts on {origin}, "
            "or set StrictHostKeyChecking accept-new."
        )
    if "resolve" in reason:
        return f"Use names that {origin} resolves, or set `addresses` under [job]."
    return f"Put the nodes on one network, and open {port} between them."
