"""Puts questions to the GPU drivers, each in a child with a deadline."""

from __future__ import annotations

import os
import sys
from dataclasses import replace
from typing import Any, Iterable, Mapping, Sequence

from envcheck.core.health import machine
from envcheck.core.health.probing import Timeouts, run_probe
from envcheck.core.health.records import Driver, Gpu
from envcheck.core.health.selection import select
from envcheck.core.process.protocol import source


def ask_nvidia(
    env: Mapping[str, str], cwd: str, timeouts: Timeouts, *, or_libcuda: bool = False
) -> Driver:
    """With `or_libcuda`, CUDA itself counts the GPUs where there is no NVML."""
    blank = Driver("cuda", "NVML")
    try:
        binding = source("pynvml")
    except ImportError:
        return replace(blank, state="unknown", detail="nvidia-ml-py is not installed with envcheck")
    return select(
        _ask(blank, "health.nvml_probe", ["libcuda"] * or_libcuda, binding, env, cwd, timeouts), env
    )


def ask_amd(
    env: Mapping[str, str], cwd: str, timeouts: Timeouts, sites: Iterable[str], root: str = ""
) -> Driver:
    """`sites` are the folders in which the job's Python looks for packages."""
    homes = [home for home in (env.get("ROCM_PATH"), env.get("ROCM_HOME"), "/opt/rocm") if home]
    folders = dict.fromkeys([*(f"{home}/share/amd_smi" for home in homes), *sites])
    bindings = [folder for folder in folders if os.path.isfile(f"{folder}/amdsmi/__init__.py")]
    paths = [
        f"{folder}/amd-smi"
        for folder in (*env.get("PATH", "").split(":"), *(f"{home}/bin" for home in homes))
    ]
    command = next((path for path in paths if os.access(path, os.X_OK)), "")
    driver = Driver("rocm", "amdsmi")
    if bindings or command:
        driver = _ask(driver, "health.amdsmi_probe", (command, *bindings), "", env, cwd, timeouts)
    if driver.state in ("absent", "unknown", "answered") and machine.has_kfd(root):
        driver = _given(driver, root)
    return select(driver, env)


def _given(driver: Driver, root: str) -> Driver:
    """AMD SMI goes by /sys/class/drm, which shows every container all of the host's GPUs, and in another order."""
    given, told = machine.read_kfd(root), {gpu.bus.lower(): gpu for gpu in driver.gpus}
    if not given:
        detail = f"the machine has {len(driver.gpus)}, and the job lacks /dev/kfd or their render nodes in /dev/dri"
        return Driver("rocm", "KFD", detail=detail) if driver.gpus else driver
    if len(told.keys() & {gpu.bus for gpu in given}) < len(
        given
    ):  # as with the partitions of an MI300
        version = driver.version or machine.text(root + "/sys/module/amdgpu/version")
        return Driver("rocm", "KFD", "answered", detail=driver.detail, version=version, gpus=given)
    pairs = ((told[gpu.bus], gpu) for gpu in given)
    gpus = (
        replace(smi, uuid=kfd.uuid, ecc=kfd.ecc if smi.ecc is None else smi.ecc)
        for smi, kfd in pairs
    )
    return replace(driver, gpus=tuple(gpus))


def _ask(
    blank: Driver,
    probe: str,
    arguments: Sequence[str],
    stdin: str,
    env: Mapping[str, str],
    cwd: str,
    timeouts: Timeouts,
) -> Driver:
    # A probe also ends itself at the deadline: at once even if it ignores SIGTERM, and even if this process is killed.
    arguments = [str(timeouts.deadline), *arguments]
    try:
        lines, failure = run_probe(
            probe, arguments, env=env, cwd=cwd, timeouts=timeouts, stdin=stdin
        )
    except OSError as error:
        return replace(
            blank, state="unknown", detail=f"{error.filename or sys.executable}: {error.strerror}"
        )

    fields: dict[str, Any] = {}
    for line in lines:
        fields.update(_with_tuples(line.get("driver", {})))
    if (
        failure and fields.get("state") != "error"
    ):  # after an error, a crash at exit is only its consequence
        fields.update(failure._asdict())

    gpus = [Gpu(**_with_tuples(line["gpu"])) for line in lines if "gpu" in line]
    return replace(blank, gpus=tuple(gpus), **fields)


def _with_tuples(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()
    }
