"""Asks AMD SMI about the GPUs: its Python binding, or else the `amd-smi` command. Runs as `python -c`.

It answers as `nvml_probe` does. The arguments are the time at which it ends itself, the path of `amd-smi`
or nothing, and the folders that hold an `amdsmi` package, best first.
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


def say(**line: object) -> None:
    os.write(int(os.environ["ENVCHECK_ANSWER_FD"]), json.dumps(line).encode() + b"\n")


def dig(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def text(value: object) -> str:
    return value if isinstance(value, str) and value != "N/A" else ""


def number(value: object) -> int | None:
    return value if isinstance(value, int) else None


def end_at_deadline() -> None:
    """A timer outlives exec, but not fork."""
    signal.setitimer(signal.ITIMER_REAL, max(0.001, float(sys.argv[1]) - time.monotonic()))


def load(folder: str) -> Any:
    """None if the binding does not import. Without its library it raises KeyError, and with another's, anything."""
    say(step="import amdsmi")
    sys.path.append(folder)
    try:
        return importlib.import_module("amdsmi")
    except Exception as error:
        say(
            driver={
                "detail": f"amdsmi in {folder} does not import ({type(error).__name__}: {error})"
            }
        )
        for name in [name for name in sys.modules if name.partition(".")[0] == "amdsmi"]:
            del sys.modules[name]
        sys.path.remove(folder)
        return None


def ask(smi: Any, name: str, *arguments: object) -> Any:
    """None for what this GPU, this release or this user has no answer to."""
    say(step=name)
    try:
        return getattr(smi, name)(*arguments)
    except (smi.AmdSmiException, AttributeError, ValueError):
        return None


def report_binding(smi: Any) -> bool:
    try:
        say(step="amdsmi_init")
        smi.amdsmi_init()
        say(step="amdsmi_get_processor_handles")
        handles = smi.amdsmi_get_processor_handles()
    except smi.AmdSmiException as error:
        say(driver={"detail": "amdsmi does not start: " + " ".join(str(error).split())})
        return False
    version = None
    for index, handle in enumerate(handles):
        version = version or dig(ask(smi, "amdsmi_get_gpu_driver_info", handle), "driver_version")
        gpu = {
            "index": index,
            "model": text(dig(ask(smi, "amdsmi_get_gpu_asic_info", handle), "market_name")),
            "bus": text(ask(smi, "amdsmi_get_gpu_device_bdf", handle)),
            "memory": number(
                ask(smi, "amdsmi_get_gpu_memory_total", handle, smi.AmdSmiMemoryType.VRAM)
            ),
            "ecc": number(
                dig(ask(smi, "amdsmi_get_gpu_total_ecc_count", handle), "uncorrectable_count")
            ),
        }
        say(gpu=gpu)
    say(
        driver={
            "state": "answered",
            "version": text(version),
            "detail": "",
            "library": smi.__path__[0],
        }
    )
    return True


def rows(command: str, *arguments: str) -> list[Any] | None:
    """One for each GPU. Releases print either a list or an object that holds it under `gpu_data`."""
    say(step=f"amd-smi {arguments[0]}")
    try:
        argv = [command, *arguments, "--json"]
        data = json.loads(
            subprocess.run(argv, capture_output=True, check=True, preexec_fn=end_at_deadline).stdout
        )
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        say(driver={"detail": f"amd-smi {arguments[0]} gives no answer ({error})"})
        return None
    data = data.get("gpu_data", [data]) if isinstance(data, dict) else data
    return (
        [row for row in data if number(dig(row, "gpu")) is not None]
        if isinstance(data, list)
        else None
    )


def report_command(command: str) -> bool:
    say(driver={"source": "amd-smi"})
    static = rows(command, "static", "--asic", "--bus", "--vram", "--driver")
    if not static:
        return False
    metrics = rows(command, "metric", "--ecc") or ()
    ecc = {row["gpu"]: dig(row, "ecc", "total_uncorrectable_count") for row in metrics}
    for row in static:
        megabytes = number(dig(row, "vram", "size", "value"))
        gpu = {
            "index": row["gpu"],
            "model": text(dig(row, "asic", "market_name")),
            "bus": text(dig(row, "bus", "bdf")),
            "memory": megabytes and megabytes << 20,
            "ecc": number(ecc.get(row["gpu"])),
        }
        say(gpu=gpu)
    version = text(dig(static[0], "driver", "version"))
    say(driver={"state": "answered", "version": version, "detail": "", "library": command})
    return True


def main(command: str, *folders: str) -> None:
    end_at_deadline()
    # Otherwise the library leaves a lock for each GPU in /dev/shm, and waits seconds for one that is held.
    os.environ["RSMI_MUTEX_THREAD_ONLY"] = "1"
    smi = next(filter(None, map(load, folders)), None)
    if not (smi and report_binding(smi)) and not (command and report_command(command)):
        say(driver={"state": "absent"})


if __name__ == "__main__":
    main(*sys.argv[2:])
    say(step="exit")  # the libraries' exit handlers run, as they do in a job
