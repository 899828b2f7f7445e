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
from envcheck.core.process.protocol import read_probe_script
from envcheck.core.subjects.collectives.peers_probe import MAX_PARALLEL_LOGINS
from envcheck.errors import TargetError
from envcheck.matrix import Matrix
from envcheck.multinode.jobs import JobMember
from envcheck.multinode.ranks import run_on_target
from envcheck.targets.transport.process import find_error_line

LOGIN_TIMEOUT = 20
_IPV4_ADDRESS = re.compile(r"\d+(\.\d+){3}")


class Peers:
    """The addresses and the ssh port of a job's nodes, and the probe that runs on them.

    Whatever asks a node, the constructor included, raises TargetError if it no longer answers.
    """

    def __init__(
        self, members: Sequence[JobMember], python: str, plan: Plan, matrix: Matrix
    ) -> None:
        self._python = python
        self._plan = plan
        self._first = members[0]
        self._declared_addresses = matrix.job.get("addresses", {})
        self.ssh_port: int | None = matrix.job.get("ssh_port") or _find_shared_ssh_port(members)
        self._address_by_label = self._choose_addresses(members)

    def get_address(self, member: JobMember) -> str:
        """Return a node's address, which is empty for a container with no network."""
        return self._address_by_label[member.label]

    def get_launcher_host(self, member: JobMember) -> str:
        """Return the name or address by which a launcher is to reach a node."""
        # A hostfile's names are the job's own, and Slurm's launchers know only Slurm's.
        keeps_name = not member.is_named_alone and member.label not in self._declared_addresses
        if member.node.scheduler or keeps_name:
            return member.node.host
        return self.get_address(member)

    def find_free_port(self) -> int:
        """Return a port that is free on the first node."""
        return int(self._run_probe(self._first)["port"])

    def find_refused_logins(
        self, members: Sequence[JobMember], ssh_options: Sequence[str]
    ) -> dict[str, str]:
        """Return ssh's reason for each of these nodes that the first node cannot log in to."""
        ssh = ["ssh", "-oBatchMode=yes", "-oConnectTimeout=10", *ssh_options]
        if self.ssh_port:
            ssh += ["-p", str(self.ssh_port)]

        logins = [[*ssh, "--", self.get_launcher_host(member), "true"] for member in members]
        reasons = self._run_probe(self._first, logins)["refusals"]

        refused = {}
        for member, reason in zip(members, reasons, strict=True):
            if reason:
                refused[member.label] = reason
        return refused

    @contextlib.contextmanager
    def keep_variable_files(
        self, members: Sequence[JobMember], variables: Mapping[str, str]
    ) -> Iterator[list[str]]:
        """Keep the variables in a private file on each node until the exit, and yield the paths."""
        saved: list[tuple[JobMember, str]] = []

        def save_file(member: JobMember) -> None:
            path = self._run_probe(member, save=variables)["path"]
            if not path:
                raise TargetError(
                    f"{member.label} has no space in /tmp or /dev/shm for the values of --env"
                )
            saved.append((member, path))

        def remove_file(member: JobMember, path: str) -> None:
            with contextlib.suppress(TargetError):
                self._run_probe(member, remove=path)

        try:
            if variables:
                with ThreadPoolExecutor(MAX_PARALLEL_LOGINS) as pool:
                    list(pool.map(save_file, members))
            yield [path for _, path in saved]
        finally:
            with ThreadPoolExecutor(MAX_PARALLEL_LOGINS) as pool:
                for member, path in saved:
                    pool.submit(remove_file, member, path)

    def _choose_addresses(self, members: Sequence[JobMember]) -> dict[str, str]:
        """Return one address for each node, by its label.

        A container has an address on each of its networks. The one nearest to the first node's is
        on a network that they share. The first node's own is the one nearest to the second's.
        """
        with ThreadPoolExecutor(MAX_PARALLEL_LOGINS) as pool:
            address_lists = list(pool.map(self._list_addresses, members))

        first_addresses = address_lists[0]
        second_addresses = address_lists[1] if len(address_lists) > 1 else []

        chosen = {}
        for member, addresses in zip(members, address_lists, strict=True):
            peer_addresses = second_addresses if member is self._first else first_addresses
            chosen[member.label] = _choose_nearest_address(addresses, peer_addresses)
        return chosen

    def _list_addresses(self, member: JobMember) -> list[str]:
        address = self._declared_addresses.get(member.node.host) or member.node.address()
        if address is not None:
            return [address]
        return list(self._run_probe(member)["addresses"])

    def _run_probe(
        self, member: JobMember, logins: Sequence[Sequence[str]] = (), **actions: object
    ) -> Any:
        """Run `peers_probe` on a node, and return its answer."""
        mark = uuid.uuid4().hex
        request = json.dumps({"mark": mark, "logins": logins, "seconds": LOGIN_TIMEOUT, **actions})
        argv = [
            self._python,
            "-I",
            "-S",
            "-c",
            read_probe_script("subjects.collectives.peers_probe"),
        ]

        # The logins run in batches. Allow for one that is not full, and for two more to spare.
        timeout = LOGIN_TIMEOUT * (len(logins) // MAX_PARALLEL_LOGINS + 3)
        output = run_on_target(
            member.target, argv, env=self._plan.env, timeout=timeout, input=request
        )

        answer = output.stdout.partition(mark)[2].partition("\n")[0]
        try:
            return json.loads(answer)
        except ValueError:
            reason = find_error_line(output.stderr) or "it hangs"
            raise TargetError(f"{member.label} no longer answers ({reason})") from None


def _find_shared_ssh_port(members: Sequence[JobMember]) -> int | None:
    ports = {member.node.ssh_port for member in members}
    if len(ports) != 1:
        return None
    return ports.pop()


def _choose_nearest_address(addresses: Sequence[str], peer_addresses: Sequence[str]) -> str:
    """Return the address that shares the longest prefix with a peer's, or "" if there is none."""
    if not addresses:
        return ""
    if len(addresses) == 1:
        return addresses[0]

    numeric_peers = [address for address in peer_addresses if _IPV4_ADDRESS.fullmatch(address)]

    def measure_distance(address: str) -> int:
        distances = [int(IPv4Address(address)) ^ int(IPv4Address(peer)) for peer in numeric_peers]
        return min(distances, default=0)

    return min(addresses, key=measure_distance)
