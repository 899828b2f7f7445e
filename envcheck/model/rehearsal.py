"""Which rehearsal stands for which host."""

from envcheck.core.facts.rehearsal import RehearsalRun
from envcheck.matrix import Host
from envcheck.model.case import Case


def list_runs(case: Case) -> tuple[RehearsalRun, ...]:
    """Return the rehearsals, unless the job is meant for another vendor's GPU, or for none."""
    rehearsal = case.facts.rehearsal
    if rehearsal is None or not is_meant_for_nvidia(case):
        return ()
    return rehearsal.runs


def is_meant_for_nvidia(case: Case) -> bool:
    if case.matrix.hosts and not case.hosts("cuda"):
        return False
    return case.matrix.accelerator in (None, "cuda")


def list_hosts_of(case: Case, run: RehearsalRun) -> list[Host]:
    """Return the hosts that a run stands for. The matrix may be newer than the facts."""
    return [host for host in case.hosts("cuda") if _stands_for(run, host)]


def describe_gpu(run: RehearsalRun) -> str:
    return f"{run.model} with driver {run.driver}"


def _stands_for(run: RehearsalRun, host: Host) -> bool:
    is_typical = not run.hosts
    if host.gpu is None:
        return is_typical or host.name in run.hosts
    return host.gpu.arch == run.arch and (is_typical or (host.driver or "") in run.drivers)
