"""Asks the GPU drivers about their GPUs, each in a child process with a deadline."""

from __future__ import annotations

import os
import sys
from dataclasses import replace
from typing import Any, Iterable, Mapping, Sequence

from envcheck.core.health import machine
from envcheck.core.health.probing import Timeouts, run_probe
from envcheck.core.health.records import Driver, Gpu
from envcheck.core.health.visible_devices import apply_visible_devices
from envcheck.core.process.protocol import read_module_source


def ask_nvidia(
    env: Mapping[str, str], cwd: str, timeouts: Timeouts, *, or_libcuda: bool = False
) -> Driver:
    """Return what NVML says. With `or_libcuda`, CUDA counts the GPUs if there is no NVML."""
    driver = Driver(stack="cuda", source="NVML")
    try:
        binding = read_module_source("pynvml")
    except ImportError:
        detail = "nvidia-ml-py is not installed with envcheck"
        return replace(driver, state="unknown", detail=detail)

    driver = _fill_from_probe(
        driver,
        probe="health.nvml_probe",
        arguments=["libcuda"] if or_libcuda else [],
        env=env,
        cwd=cwd,
        timeouts=timeouts,
        stdin=binding,
    )
    return apply_visible_devices(driver, env)


def ask_amd(
    env: Mapping[str, str], cwd: str, timeouts: Timeouts, sites: Iterable[str], root: str = ""
) -> Driver:
    """Return what AMD SMI and the kernel's KFD driver say.

    `sites` are the directories in which the job's Python looks for packages.
    """
    rocm_homes = machine.list_rocm_homes(env)
    bindings = _find_amdsmi_bindings(rocm_homes, sites)
    command = _find_amd_smi_command(rocm_homes, env)

    driver = Driver(stack="rocm", source="amdsmi")
    if bindings or command:
        driver = _fill_from_probe(
            driver,
            probe="health.amdsmi_probe",
            arguments=[command, *bindings],
            env=env,
            cwd=cwd,
            timeouts=timeouts,
        )

    if driver.state in ("absent", "unknown", "answered") and machine.has_kfd(root):
        driver = _merge_with_kfd(driver, root)
    return apply_visible_devices(driver, env)


def _find_amdsmi_bindings(rocm_homes: list[str], sites: Iterable[str]) -> list[str]:
    """Return the directories that hold an `amdsmi` package, best first."""
    directories = [f"{home}/share/amd_smi" for home in rocm_homes]
    directories.extend(sites)

    return [
        directory
        for directory in dict.fromkeys(directories)
        if os.path.isfile(f"{directory}/amdsmi/__init__.py")
    ]


def _find_amd_smi_command(rocm_homes: list[str], env: Mapping[str, str]) -> str:
    directories = env.get("PATH", "").split(":")
    directories += [f"{home}/bin" for home in rocm_homes]

    for directory in directories:
        path = f"{directory}/amd-smi"
        if os.access(path, os.X_OK):
            return path
    return ""


def _merge_with_kfd(driver: Driver, root: str) -> Driver:
    """Return the driver with only the GPUs that the job was given, in the order of ROCm's runtime.

    AMD SMI goes by /sys/class/drm, which shows every container all of the host's GPUs, and in
    another order.
    """
    kfd_gpus = machine.read_kfd(root)
    if not kfd_gpus:
        if not driver.gpus:
            return driver
        detail = (
            f"the machine has {len(driver.gpus)}, "
            "but the job does not have /dev/kfd or their render nodes in /dev/dri"
        )
        return Driver(stack="rocm", source="KFD", detail=detail)

    smi_gpu_by_bus = {gpu.bus.lower(): gpu for gpu in driver.gpus}
    shared_buses = smi_gpu_by_bus.keys() & {gpu.bus for gpu in kfd_gpus}
    if len(shared_buses) < len(kfd_gpus):  # as with the partitions of an MI300
        return Driver(
            stack="rocm",
            source="KFD",
            state="answered",
            detail=driver.detail,
            version=driver.version or machine.read_text(root + "/sys/module/amdgpu/version"),
            gpus=kfd_gpus,
        )

    gpus = []
    for kfd_gpu in kfd_gpus:
        smi_gpu = smi_gpu_by_bus[kfd_gpu.bus]
        ecc = kfd_gpu.ecc if smi_gpu.ecc is None else smi_gpu.ecc
        gpus.append(replace(smi_gpu, uuid=kfd_gpu.uuid, ecc=ecc))

    return replace(driver, gpus=tuple(gpus))


def _fill_from_probe(
    driver: Driver,
    *,
    probe: str,
    arguments: Sequence[str],
    env: Mapping[str, str],
    cwd: str,
    timeouts: Timeouts,
    stdin: str = "",
) -> Driver:
    """Run a probe, and return the driver with the fields and GPUs that the probe reports."""
    # A probe also ends itself at the deadline: at once even if it ignores SIGTERM, and even if this
    # process is killed.
    arguments = [str(timeouts.deadline), *arguments]
    try:
        lines, failure = run_probe(
            probe, arguments, env=env, cwd=cwd, timeouts=timeouts, stdin=stdin
        )
    except OSError as error:
        detail = f"{error.filename or sys.executable}: {error.strerror}"
        return replace(driver, state="unknown", detail=detail)

    fields: dict[str, Any] = {}
    gpus = []
    for line in lines:
        if "driver" in line:
            fields.update(_convert_lists_to_tuples(line["driver"]))
        if "gpu" in line:
            gpus.append(Gpu(**_convert_lists_to_tuples(line["gpu"])))

    # After an error, a crash at exit is only its consequence.
    if failure and fields.get("state") != "error":
        fields.update(failure._asdict())

    return replace(driver, gpus=tuple(gpus), **fields)


def _convert_lists_to_tuples(fields: Mapping[str, Any]) -> dict[str, Any]:
    converted = dict(fields)
    for name, value in fields.items():
        if isinstance(value, list):
            converted[name] = tuple(value)
    return converted
