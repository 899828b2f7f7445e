"""Whether the launcher's node can log in to the others."""

from collections.abc import Iterator

from envcheck.core.findings import Finding, Outcome, line
from envcheck.model.wording import count, listed
from envcheck.rules.engine.define import describe
from envcheck.rules.engine.tags import Tag
from envcheck.rules.multinode.trial import AllReduceResult

MAX_LINES = 8
JOB_SSH = describe(
    "job-ssh",
    """The first node of a job cannot log in to another over ssh, as mpirun and horovodrun must.

    Cause: No sshd listens on the job's port, the key is not authorised, the host key is unknown, or the containers
    share no network. It only warns where nothing shows that a job uses the launcher.

    Fix: Start sshd on every node, authorise one key on all of them, and state `ssh_port` under [job] if it is not 22.
    """,
    tags=[Tag.MULTINODE],
)
_FIXES = (
    ("cannot be started", "Install OpenSSH's client on {origin}."),
    (
        "Connection refused",
        "Start sshd on {nodes} at {port}, or state its port as `ssh_port` under [job].",
    ),
    (
        "Permission denied",
        "Put the public key of {origin} in ~/.ssh/authorized_keys on {nodes}, with no passphrase.",
    ),
    (
        "Host key",
        "Add the host key of {nodes} to known_hosts on {origin}, or set StrictHostKeyChecking accept-new.",
    ),
    ("resolve", "Use names that {origin} resolves, or state `addresses` under [job]."),
    ("", "Put the nodes on one network, and open {port} between them."),
)


def judge(trial: AllReduceResult) -> Iterator[Finding]:
    if trial.logins is None:
        return
    origin, refused = trial.logins.origin, trial.logins.refused
    port = f"port {trial.logins.port}" if trial.logins.port else "ssh's port"
    if not refused:
        others = count(len(trial.nodes) - 1, "other node")
        yield Finding(
            JOB_SSH.name, "ssh", Outcome.PASS, f"{origin} logs in to the {others} of the job."
        )
        return
    outcome = Outcome.FAIL if trial.used else Outcome.WARN
    nodes, reason = listed([*refused]), next(iter(refused.values()))
    if not reason:
        message = (
            f"The job's nodes cannot reach each other: there is no network address for {nodes}."
        )
        fix = "Start the containers on one network (--network NAME), or state `addresses` under [job]."
        yield Finding(JOB_SSH.name, "ssh", outcome, message, (), fix)
        return
    message = (
        f"{trial.way.launcher} cannot start its ranks: {origin} cannot log in to {nodes} over ssh."
    )
    evidence = tuple(
        line("ssh", f"{node}: {said}") for node, said in list(refused.items())[:MAX_LINES]
    )
    fix = next(fix for sign, fix in _FIXES if sign in reason).format(
        origin=origin, nodes=nodes, port=port
    )
    yield Finding(JOB_SSH.name, "ssh", outcome, message, evidence, fix)
