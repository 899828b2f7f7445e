"""How the nodes of a job reach each other."""

from __future__ import annotations

import contextlib
import json
import re
import uuid
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from ipaddress import IPv4Address
from typing import Any

from envcheck.core.plan import Plan
from envcheck.core.process.protocol import script
from envcheck.core.subjects.collectives.peers_probe import AT_ONCE
from envcheck.errors import TargetError
from envcheck.matrix import Matrix
from envcheck.multinode.jobs import JobMember
from envcheck.multinode.ranks import run_on
from envcheck.targets.transport.collector import last_line

LOGIN_SECONDS = 20


class Peers:
    """Raises TargetError if a node no longer answers."""

    def __init__(self, nodes: Sequence[JobMember], python: str, plan: Plan, matrix: Matrix) -> None:
        self._python, self._plan, self._first = python, plan, nodes[0]
        self._stated = matrix.job.get("addresses", {})
        ports = {each.node.ssh_port for each in nodes}
        self.ssh_port: int | None = matrix.job.get("ssh_port") or (
            ports.pop() if len(ports) == 1 else None
        )
        with ThreadPoolExecutor(AT_ONCE) as pool:
            known = list(pool.map(self._addresses, nodes))
        # A container has an address on each of its networks, and the nearest to the first's is on a shared one.
        others = known[1] if len(known) > 1 else []
        self._address = {
            node.label: _nearest(own, others if node is nodes[0] else known[0])
            for node, own in zip(nodes, known, strict=True)
        }

    def address(self, node: JobMember) -> str:
        """Empty for a container with no network."""
        return self._address[node.label]

    def for_launcher(self, node: JobMember) -> str:
        """A hostfile's names are the job's own, and Slurm's launchers know only Slurm's."""
        as_written = node.group != node.target.name and node.label not in self._stated
        if node.node.scheduler or as_written:
            return node.node.host
        return self.address(node)

    def free_port(self) -> int:
        return int(self._ask(self._first)["port"])

    def refusals(self, nodes: Sequence[JobMember], ssh_options: Sequence[str]) -> dict[str, str]:
        """Why the first node cannot log in to each of these that it cannot."""
        ssh = ["ssh", "-oBatchMode=yes", "-oConnectTimeout=10", *ssh_options]
        ssh += ["-p", str(self.ssh_port)] if self.ssh_port else []
        said = self._ask(
            self._first, [[*ssh, "--", self.for_launcher(node), "true"] for node in nodes]
        )["refusals"]
        return {node.label: reason for node, reason in zip(nodes, said, strict=True) if reason}

    @contextlib.contextmanager
    def variable_files(
        self, nodes: Sequence[JobMember], variables: Mapping[str, str]
    ) -> Iterator[list[str]]:
        """Keep the variables in a private file on each node until the exit, and yield the paths."""
        saved: list[tuple[JobMember, str]] = []

        def save(node: JobMember) -> None:
            path = self._ask(node, save=variables)["path"]
            if not path:
                raise TargetError(
                    f"{node.label} has no room in /tmp or /dev/shm for the values of --env"
                )
            saved.append((node, path))

        def remove(node: JobMember, path: str) -> None:
            with contextlib.suppress(TargetError):
                self._ask(node, remove=path)

        try:
            if variables:
                with ThreadPoolExecutor(AT_ONCE) as pool:
                    list(pool.map(save, nodes))
            yield [path for _, path in saved]
        finally:
            with ThreadPoolExecutor(AT_ONCE) as pool:
                for node, path in saved:
                    pool.submit(remove, node, path)

    def _addresses(self, gathered: JobMember) -> list[str]:
        address = self._stated.get(gathered.node.host) or gathered.node.address()
        if address is not None:
            return [address]
        return list(self._ask(gathered)["addresses"])

    def _ask(self, node: JobMember, logins: Sequence[Sequence[str]] = (), **more: object) -> Any:
        mark = uuid.uuid4().hex
        request = json.dumps({"mark": mark, "logins": logins, "seconds": LOGIN_SECONDS, **more})
        seconds = LOGIN_SECONDS * (len(logins) // AT_ONCE + 3)
        argv = [self._python, "-I", "-S", "-c", script("subjects.collectives.peers_probe")]
        output = run_on(node.target, argv, self._plan.env, seconds, request)
        try:
            return json.loads(output.stdout.partition(mark)[2].partition("\n")[0])
        except ValueError:
            raise TargetError(
                f"{node.label} no longer answers ({last_line(output.stderr) or 'it hangs'})"
            ) from None


def _nearest(own: Sequence[str], others: Sequence[str]) -> str:
    numeric = [each for each in others if re.fullmatch(r"\d+(\.\d+){3}", each)]

    def distance(address: str) -> int:
        return min(
            (int(IPv4Address(address)) ^ int(IPv4Address(each)) for each in numeric), default=0
        )

    return min(own, key=distance) if len(own) > 1 else "".join(own)
