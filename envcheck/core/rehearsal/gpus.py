"""Chooses the GPUs to pretend: as few as can stand for all the declared hosts."""

from __future__ import annotations

from typing import NamedTuple, Sequence

from envcheck.core.plan import PlannedHost
from envcheck.core.stand_in.session import PretendedGpu
from envcheck.core.subjects.nvidia.data import FIRST_RELEASE, TOOLKITS
from envcheck.core.version import version_numbers

# The model and the architecture of typical GPUs. The first that the job's CUDA knows is taken.
_TYPICAL_GPUS = (("H100", "sm_90"), ("A100", "sm_80"), ("T4", "sm_75"))
_TYPICAL_CUDA = "13.0"  # that of driver 580, which is a long-term branch


class HostGroup(NamedTuple):
    """Hosts that a package cannot tell apart by much, and the GPU that stands for them."""

    gpu: PretendedGpu
    hosts: tuple[PlannedHost, ...]


def group_hosts(hosts: Sequence[PlannedHost], job_cuda: str) -> list[HostGroup]:
    """Return a group for each architecture, and a second for its drivers that predate the job.

    `job_cuda` is the release that the job is built for, or "" if that is not known. With no hosts,
    the one group has a typical GPU.
    """
    if not hosts:
        return [HostGroup(_complete(PlannedHost(name=""), job_cuda), ())]

    groups: dict[tuple[str, bool], list[PlannedHost]] = {}
    for host in hosts:
        if host.stack == "cuda":
            gpu = _complete(host, job_cuda)
            is_driver_older = _read_release(gpu.cuda) < _read_release(job_cuda)
            groups.setdefault((gpu.arch, is_driver_older), []).append(host)

    return [_make_group(members, job_cuda) for members in groups.values()]


def _make_group(hosts: list[PlannedHost], job_cuda: str) -> HostGroup:
    """Let the oldest driver that runs the job's major of CUDA stand for all."""
    major = _read_release(job_cuda)[:1]

    def rank(gpu: PretendedGpu) -> tuple[bool, tuple[int, ...]]:
        return _read_release(gpu.cuda) < major, version_numbers(gpu.driver)

    gpus = [_complete(host, job_cuda) for host in hosts]
    return HostGroup(min(gpus, key=rank), tuple(hosts))


def _complete(host: PlannedHost, job_cuda: str) -> PretendedGpu:
    """Return a host's GPU and driver, with typical ones for what it does not state."""
    model, arch = (host.model, host.arch) if host.arch else _choose_typical_gpu(job_cuda)
    if host.driver and host.cuda:
        return PretendedGpu(model, arch, host.driver, host.cuda)

    needed = max(map(_read_release, [_TYPICAL_CUDA, job_cuda, _find_first_release(arch)]))
    recent_enough = (row for row in TOOLKITS if _read_release(row.release) >= needed)
    toolkit = next(recent_enough, TOOLKITS[-1])
    return PretendedGpu(model, arch, toolkit.driver, toolkit.release)


def _choose_typical_gpu(job_cuda: str) -> tuple[str, str]:
    release = _read_release(job_cuda or _TYPICAL_CUDA)
    for model, arch in _TYPICAL_GPUS:
        if _read_release(_find_first_release(arch)) <= release:
            return model, arch
    return _TYPICAL_GPUS[-1]


def _find_first_release(arch: str) -> str:
    return FIRST_RELEASE.get(int(arch[len("sm_") :]), "")


def _read_release(version: str) -> tuple[int, ...]:
    return version_numbers(version)[:2]
