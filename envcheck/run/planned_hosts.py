"""Tells the collector of the declared hosts, for which it rehearses and compiles."""

from envcheck.core.facts.target import Facts
from envcheck.core.plan import PlannedHost
from envcheck.matrix import Host, Matrix
from envcheck.model.case import Case
from envcheck.model.nvidia.toolkits import toolkit_of_driver


def plan_hosts(matrix: Matrix) -> tuple[PlannedHost, ...]:
    """Return each declared host that has a GPU or a driver."""
    return tuple(_plan_host(matrix, host) for host in matrix.hosts.values() if host.stack)


def _plan_host(matrix: Matrix, host: Host) -> PlannedHost:
    toolkit = None
    if host.driver and host.stack == "cuda":
        toolkit = toolkit_of_driver(Case(Facts(), matrix), host.driver)

    return PlannedHost(
        name=host.name,
        stack=host.stack or "cuda",
        model=host.gpu.model if host.gpu else "",
        arch=host.gpu.arch if host.gpu else "",
        driver=host.driver or "",
        cuda=toolkit.release if toolkit else "",
    )
