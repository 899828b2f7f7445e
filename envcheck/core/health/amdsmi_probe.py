"""Asks AMD SMI about the GPUs, through its Python binding or else the `amd-smi` command.

It runs as `python -c`, and answers as `nvml_probe` does. The arguments are the time at which it
ends itself, the path of `amd-smi` (empty if there is none), and the directories that hold an
`amdsmi` package, best first.
"""

from __future__ import annotations

import importlib
import json
import os
import signal
import subprocess
import sys
import time
from typing import Any


def send(**line: object) -> None:
    os.write(int(os.environ["ENVCHECK_ANSWER_FD"]), json.dumps(line).encode() + b"\n")


def get_nested(value: Any, *keys: str) -> Any:
    """Return the value below these keys in nested dictionaries, or None."""
    for key in keys:
        if not isinstance(value, dict):
            return None
        value = value.get(key)
    return value


def to_text(value: object) -> str:
    if isinstance(value, str) and value != "N/A":
        return value
    return ""


def to_number(value: object) -> int | None:
    return value if isinstance(value, int) else None


def end_at_deadline() -> None:
    """Set the timer that ends this process. A timer outlives exec, but not fork."""
    seconds_left = float(sys.argv[1]) - time.monotonic()
    signal.setitimer(signal.ITIMER_REAL, max(0.001, seconds_left))


def import_binding(directories: tuple[str, ...]) -> Any:
    """Return the first `amdsmi` package that imports, or None."""
    for directory in directories:
        send(step="import amdsmi")
        sys.path.append(directory)
        try:
            return importlib.import_module("amdsmi")
        except Exception as error:
            # Without its library it raises KeyError, and with that of another release, anything.
            reason = f"{type(error).__name__}: {error}"
            send(driver={"detail": f"amdsmi in {directory} cannot be imported ({reason})"})

        for name in list(sys.modules):
            if name.partition(".")[0] == "amdsmi":
                del sys.modules[name]
        sys.path.remove(directory)

    return None


def try_call(smi: Any, name: str, *arguments: object) -> Any:
    """Call the binding. Return None if this GPU, this release or this user has no answer."""
    send(step=name)
    try:
        return getattr(smi, name)(*arguments)
    except (smi.AmdSmiException, AttributeError, ValueError):
        return None


def report_from_binding(smi: Any) -> bool:
    """Send what the binding knows, and return whether it answered."""
    try:
        send(step="amdsmi_init")
        smi.amdsmi_init()
        send(step="amdsmi_get_processor_handles")
        handles = smi.amdsmi_get_processor_handles()
    except smi.AmdSmiException as error:
        reason = " ".join(str(error).split())
        send(driver={"detail": f"amdsmi fails to initialize: {reason}"})
        return False

    version = None
    for index, handle in enumerate(handles):
        if not version:
            driver_info = try_call(smi, "amdsmi_get_gpu_driver_info", handle)
            version = get_nested(driver_info, "driver_version")
        send(gpu=read_gpu(smi, index, handle))

    send_answered(version, library=smi.__path__[0])
    return True


def read_gpu(smi: Any, index: int, handle: object) -> dict[str, object]:
    asic = try_call(smi, "amdsmi_get_gpu_asic_info", handle)
    bus = try_call(smi, "amdsmi_get_gpu_device_bdf", handle)
    memory = try_call(smi, "amdsmi_get_gpu_memory_total", handle, smi.AmdSmiMemoryType.VRAM)
    ecc_counts = try_call(smi, "amdsmi_get_gpu_total_ecc_count", handle)

    return {
        "index": index,
        "model": to_text(get_nested(asic, "market_name")),
        "bus": to_text(bus),
        "memory": to_number(memory),
        "ecc": to_number(get_nested(ecc_counts, "uncorrectable_count")),
    }


def run_amd_smi(command: str, subcommand: str, *options: str) -> list[Any]:
    """Return the row that `amd-smi` prints for each GPU, or none if it fails."""
    send(step=f"amd-smi {subcommand}")
    argv = [command, subcommand, *options, "--json"]
    try:
        process = subprocess.run(argv, capture_output=True, check=True, preexec_fn=end_at_deadline)
        rows = json.loads(process.stdout)
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        send(driver={"detail": f"amd-smi {subcommand} does not respond ({error})"})
        return []

    # Releases print either a list, or an object that holds it under `gpu_data`.
    if isinstance(rows, dict):
        rows = rows.get("gpu_data", [rows])
    if not isinstance(rows, list):
        return []
    return [row for row in rows if isinstance(get_nested(row, "gpu"), int)]


def report_from_command(command: str) -> bool:
    """Send what `amd-smi` knows, and return whether it answered."""
    send(driver={"source": "amd-smi"})
    static_rows = run_amd_smi(command, "static", "--asic", "--bus", "--vram", "--driver")
    if not static_rows:
        return False

    ecc_by_gpu = {}
    for row in run_amd_smi(command, "metric", "--ecc"):
        ecc_by_gpu[row["gpu"]] = get_nested(row, "ecc", "total_uncorrectable_count")

    for row in static_rows:
        megabytes = to_number(get_nested(row, "vram", "size", "value"))
        gpu = {
            "index": row["gpu"],
            "model": to_text(get_nested(row, "asic", "market_name")),
            "bus": to_text(get_nested(row, "bus", "bdf")),
            "memory": megabytes and megabytes << 20,
            "ecc": to_number(ecc_by_gpu.get(row["gpu"])),
        }
        send(gpu=gpu)

    send_answered(get_nested(static_rows[0], "driver", "version"), library=command)
    return True


def send_answered(version: object, library: str) -> None:
    driver = {"state": "answered", "version": to_text(version), "detail": "", "library": library}
    send(driver=driver)


def main(command: str, *directories: str) -> None:
    end_at_deadline()
    # Otherwise the library leaves a lock for each GPU in /dev/shm, and waits seconds for one that
    # is held.
    os.environ["RSMI_MUTEX_THREAD_ONLY"] = "1"

    smi = import_binding(directories)
    if smi and report_from_binding(smi):
        return
    if command and report_from_command(command):
        return
    send(driver={"state": "absent"})


if __name__ == "__main__":
    main(*sys.argv[2:])
    send(step="exit")  # the libraries' exit handlers run, as they do in a job
