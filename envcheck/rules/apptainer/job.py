"""Where a job runs under Apptainer, and how much it matters if a part of the job fails there."""

from envcheck.core.facts.loading import EntryPoint
from envcheck.core.findings import Outcome
from envcheck.matrix import Host
from envcheck.model.case import Case

WHERE_TO_SET = "with ENV or in %environment"


def list_apptainer_hosts(case: Case) -> list[Host | None]:
    """Return the hosts on which Apptainer runs the target.

    None stands for whatever machine runs a SIF file or sandbox, if no such host is declared.
    """
    if case.facts.system.kind == "node":
        return []

    declared: list[Host | None] = [
        host for host in case.matrix.hosts.values() if host.runtime == "apptainer"
    ]
    if declared:
        return declared

    apptainer = case.facts.apptainer
    is_sif_or_sandbox = apptainer is not None and apptainer.environment is not None
    if is_sif_or_sandbox:
        return [None]
    return []


def choose_outcome(case: Case, entries: list[EntryPoint]) -> Outcome:
    """Return the outcome for entry points that will fail.

    Those that were merely discovered only warn, because the job may never load them.
    """
    if any(entry.origin == "core" or case.declares(entry) for entry in entries):
        return Outcome.FAIL
    return Outcome.WARN
