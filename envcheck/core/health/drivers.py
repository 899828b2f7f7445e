"""Puts questions to the GPU drivers, each in a child with a deadline."""

from __future__ import annotations

import os
import signal
import sys
import time
from dataclasses import replace
from typing import Any, Iterable, Mapping, Sequence

from envcheck.core.health import machine
from envcheck.core.health.records import Driver, Gpu
from envcheck.core.probes.child import Ended, run_child
from envcheck.core.probes.protocol import answers, script, signal_name, source

_SELECTORS = {
    "cuda": (("CUDA_VISIBLE_DEVICES",),),
    # The runtime below HIP chooses first, and HIP then chooses among what is left.
    "rocm": (("ROCR_VISIBLE_DEVICES",), ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")),
}


def ask_nvidia(env: Mapping[str, str], cwd: str, timeout: float, *, or_libcuda: bool = False) -> Driver:
    """With `or_libcuda`, CUDA itself counts the GPUs where there is no NVML."""
    blank = Driver("cuda", "NVML")
    try:
        binding = source("pynvml")
    except ImportError:
        return replace(blank, state="unknown", detail="nvidia-ml-py is not installed with envcheck")
    return select(_ask(blank, "nvml_probe", ["libcuda"] * or_libcuda, binding, env, cwd, timeout), env)


def ask_amd(env: Mapping[str, str], cwd: str, timeout: float, sites: Iterable[str], root: str = "") -> Driver:
    """`sites` are the folders in which the job's Python looks for packages."""
    homes = [home for home in (env.get("ROCM_PATH"), env.get("ROCM_HOME"), "/opt/rocm") if home]
    folders = dict.fromkeys([*(f"{home}/share/amd_smi" for home in homes), *sites])
    bindings = [folder for folder in folders if os.path.isfile(f"{folder}/amdsmi/__init__.py")]
    paths = [f"{folder}/amd-smi" for folder in (*env.get("PATH", "").split(":"), *(f"{home}/bin" for home in homes))]
    command = next((path for path in paths if os.access(path, os.X_OK)), "")
    driver = Driver("rocm", "amdsmi")
    if bindings or command:
        driver = _ask(driver, "amdsmi_probe", (command, *bindings), "", env, cwd, timeout)
    if driver.state in ("absent", "unknown", "answered") and machine.has_kfd(root):
        driver = _given(driver, root)
    return select(driver, env)


def _given(driver: Driver, root: str) -> Driver:
    """AMD SMI goes by /sys/class/drm, which shows every container all of the host's GPUs, and in another order."""
    given, told = machine.read_kfd(root), {gpu.bus.lower(): gpu for gpu in driver.gpus}
    if not given:
        detail = f"the machine has {len(driver.gpus)}, and the job lacks /dev/kfd or their render nodes in /dev/dri"
        return Driver("rocm", "KFD", detail=detail) if driver.gpus else driver
    if len(told.keys() & {gpu.bus for gpu in given}) < len(given):  # as with the partitions of an MI300
        version = driver.version or machine.text(root + "/sys/module/amdgpu/version")
        return Driver("rocm", "KFD", "answered", detail=driver.detail, version=version, gpus=given)
    pairs = ((told[gpu.bus], gpu) for gpu in given)
    gpus = (replace(smi, uuid=kfd.uuid, ecc=kfd.ecc if smi.ecc is None else smi.ecc) for smi, kfd in pairs)
    return replace(driver, gpus=tuple(gpus))


def select(driver: Driver, env: Mapping[str, str]) -> Driver:
    """With the GPUs counted as the job sees them. Management libraries ignore the variables that choose."""
    if driver.source == "libcuda":
        return driver
    devices = [(gpu, uuid) for gpu in driver.gpus for uuid in (gpu.instances if gpu.mig else (gpu.uuid,))]
    settings = []
    for names in _SELECTORS[driver.stack]:
        name = next((name for name in names if name in env), None)
        if name is not None and (env[name] or driver.stack == "cuda" or name == names[0]):
            settings.append(f"{name}={env[name]}")
            devices = _chosen(devices, env[name])
    gpus = tuple(replace(gpu, seen=sum(each is gpu for each, _ in devices)) for gpu in driver.gpus)
    return replace(driver, gpus=gpus, selection=" ".join(settings))


def _chosen(devices: list[tuple[Gpu, str]], value: str) -> list[tuple[Gpu, str]]:
    """As CUDA reads the list: positions or the starts of UUIDs, up to the first that names nothing."""
    chosen: list[int] = []
    for word in map(str.strip, value.split(",")):
        free = [at for at in range(len(devices)) if at not in chosen]
        found = [at for at in free if word == str(at)]
        if word.startswith(("GPU-", "MIG-")):
            parent = word[len("MIG-") :].partition("/")[0] if word.startswith("MIG-GPU-") else word
            found = [at for at in free if devices[at][1].startswith(word) or devices[at][0].uuid.startswith(parent)]
            found = found or [at for at in free if not devices[at][1]]  # a GPU that gave no UUID may be the one
        if not found:
            break
        chosen.append(found[0])
    return [devices[at] for at in chosen]


def _ask(
    blank: Driver, probe: str, arguments: Sequence[str], stdin: str, env: Mapping[str, str], cwd: str, timeout: float
) -> Driver:
    # A probe also ends itself at the deadline: at once even if it ignores SIGTERM, and even if this process is killed.
    argv = [sys.executable, "-I", "-S", "-B", "-c", script(probe), str(time.monotonic() + timeout), *arguments]
    try:
        ended = run_child(argv, env=env, cwd=cwd, timeout=timeout, stdin=stdin.encode(), keep=4096)
    except OSError as error:
        return replace(blank, state="unknown", detail=f"{error.filename or sys.executable}: {error.strerror}")
    step, fields, gpus = "", {}, []
    for said in answers(ended.answer.decode("utf-8", "replace")):
        step = said.get("step", step)
        fields.update(said.get("driver", {}))
        if "gpu" in said:
            told: Any = {key: tuple(each) if isinstance(each, list) else each for key, each in said["gpu"].items()}
            gpus.append(Gpu(**told))
    if "state" not in fields:
        fields["state"], fields["detail"] = unanswered(ended, step)
    return replace(blank, gpus=tuple(gpus), **fields)


def unanswered(ended: Ended, step: str) -> tuple[str, str]:
    """The state and the detail of a probe that ended early, in this step."""
    if ended.timed_out or ended.status in (None, -signal.SIGALRM):
        waited = f"no answer in {ended.seconds:.1f} s"
        return ("hang", f"{step} hangs: {waited}") if step else ("unknown", f"the probe did not start: {waited}")
    if ended.status and ended.status < 0:
        name = signal_name(-ended.status)
        return ("crash", f"{step} crashes with {name}") if step else ("unknown", f"the probe was ended by {name}")
    last = ended.stderr.decode("utf-8", "replace").strip().rpartition("\n")[2][:300]
    return "unknown", f"the probe ended with status {ended.status}" + (f": {last}" if last else "")
