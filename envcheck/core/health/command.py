"""`health`: one line, and the status 0 or 1, within a deadline, whatever happens."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import threading
import time
from dataclasses import replace
from typing import Callable, NamedTuple, Sequence

from envcheck.core.ci_commands import escape_ci_commands
from envcheck.core.findings import Finding, Outcome
from envcheck.core.health import drivers, gpus, machine
from envcheck.core.health.probing import START_TIMEOUT, Timeouts
from envcheck.core.health.records import Driver, Expected, Node
from envcheck.core.health.rules import LiveCase, is_unhealthy, judge
from envcheck.core.process.child import end_all
from envcheck.core.redaction import redact

# Without --timeout: the seconds for one call of a driver, and for the whole check, which may have to start the GPUs.
CALL_TIMEOUT = 10.0
TIMEOUT = CALL_TIMEOUT + START_TIMEOUT
KERNEL_CALL_TIMEOUT = 25.0
KERNEL_TIMEOUT = KERNEL_CALL_TIMEOUT + 3 * START_TIMEOUT  # NVML starts once, and CUDA twice
MAX_LINE = 1000  # Docker keeps 4096 bytes
USAGE = "health [--matrix NAME|FILE] [--timeout SECONDS] [--kernel]"
HELP = f"""usage: {USAGE}

Tells whether the GPU driver answers and fits this image, and the expected GPUs and fabric ports are sound.
Prints one line, and exits 0 (healthy) or 1 (anything else).

  --matrix NAME|FILE  what to expect; several are merged in order; a bundle has its own inside
  --timeout SECONDS   for the whole check (default: {TIMEOUT:g}, or {KERNEL_TIMEOUT:g} with --kernel)
  --kernel            also run a kernel on each GPU, which opens a context there

examples:
  envcheck health --matrix envcheck.toml
  python3 envcheck.pyz health --timeout 20"""

Load = Callable[["tuple[str, ...]"], Expected]


class Refused(Exception):
    """The command line or the matrix is wrong."""


class HealthOptions(NamedTuple):
    matrix: tuple[str, ...] = ()
    timeout: float = 0
    kernel: bool = False
    call_timeout: float = 0


def main(words: Sequence[str], load: Load) -> int:
    """`load` reads the matrices that --matrix names, or gives the default one. It may raise Refused."""
    if "--help" in words or "-h" in words:
        print(HELP)
        return 0
    try:
        options = _parse(list(words))
    except Refused as error:
        return say(False, f"{error} Usage: {USAGE}")
    verdicts: list[tuple[bool, str]] = []
    # The kernel can block a read of sysfs too, so the main thread does nothing but keep the time.
    worker = threading.Thread(target=lambda: verdicts.append(_guarded(options, load)), daemon=True)
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    reason = (
        f"The check did not end in {options.timeout:g} s; the GPU driver or a file system hangs."
    )
    try:
        worker.start()
        worker.join(options.timeout)
    except KeyboardInterrupt:
        reason = "The check was interrupted."
    if verdicts:
        return say(*verdicts[0])
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, signal.SIG_IGN)
    say(False, reason)
    end_all()
    os._exit(1)


def say(healthy: bool, text: str) -> int:
    text = redact(text, os.environ)
    printable = "".join(character if character.isprintable() else " " for character in text)
    line = escape_ci_commands(" ".join(printable.split()))
    line = line if len(line) <= MAX_LINE else line[:MAX_LINE] + "..."
    with contextlib.suppress(
        OSError
    ):  # past Python's buffer, whose failure at exit would change the status
        os.write(1, f"{'healthy' if healthy else 'unhealthy'}: {line}\n".encode())
    return int(not healthy)


def _parse(words: list[str]) -> HealthOptions:
    """By hand: importing argparse takes as long as judging the node."""
    options = HealthOptions()
    while words:
        name, equals, value = words.pop(0).partition("=")
        if name == "--kernel" and not equals:
            options = options._replace(kernel=True)
            continue
        if name not in ("--matrix", "--timeout"):
            raise Refused(f"There is no option {name + equals + value!r}.")
        value = value if equals or not words else words.pop(0)
        if not value:
            raise Refused(f"{name} needs a value.")
        if name == "--matrix":
            options = options._replace(matrix=(*options.matrix, value))
        else:
            options = options._replace(timeout=_seconds(value))

    if options.timeout:
        return options._replace(call_timeout=options.timeout)
    if options.kernel:
        return options._replace(timeout=KERNEL_TIMEOUT, call_timeout=KERNEL_CALL_TIMEOUT)
    return options._replace(timeout=TIMEOUT, call_timeout=CALL_TIMEOUT)


def _seconds(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < float(text) <= 86400:
            return float(text)
    raise Refused(f"--timeout takes a number of seconds between 0 and 86400, not {text!r}.")


def _guarded(options: HealthOptions, load: Load) -> tuple[bool, str]:
    # Probes get a little less than all, so that a hang is reported with the call in which it happened.
    deadline = time.monotonic() + options.timeout - min(0.5, options.timeout / 4)
    try:
        return _check(
            load(options.matrix), options.kernel, Timeouts(deadline, options.call_timeout)
        )
    except Refused as error:
        return False, str(error)
    except BaseException as error:
        return False, f"envcheck itself failed: {type(error).__name__}: {error}"


def _check(expected: Expected, kernel: bool, timeouts: Timeouts) -> tuple[bool, str]:
    node = replace(machine.read_machine(), drivers=_ask_drivers(expected, timeouts))

    driver = next((each for each in gpus.relevant(node, expected) if each.gpus), None)
    if driver:
        expected = expected._replace(accelerator=driver.stack)

    findings = judge(LiveCase(node, expected, driver, kernel_timeouts=timeouts if kernel else None))
    return _verdict(findings, node, expected)


def _ask_drivers(expected: Expected, timeouts: Timeouts) -> tuple[Driver, ...]:
    asked = (
        [drivers.ask_nvidia(os.environ, machine.working_directory(), timeouts, or_libcuda=True)]
        if expected.accelerator in (None, "cuda")
        else []
    )
    no_nvidia = all(each.state in ("absent", "answered") and not each.gpus for each in asked)
    if expected.accelerator in (None, "rocm") and no_nvidia:
        asked.append(
            drivers.ask_amd(
                os.environ, machine.working_directory(), timeouts, filter(None, sys.path)
            )
        )
    return tuple(asked)


def _verdict(findings: list[Finding], node: Node, expected: Expected) -> tuple[bool, str]:
    faults = [found for found in findings if is_unhealthy(found)]
    if faults:
        others = "".join(f" Also {found.rule}: {found.message}" for found in faults[1:])
        return False, f"{faults[0].rule}: {faults[0].message} {faults[0].fix}{others}"
    parts = [
        gpus.describe(gpus.used(node, expected))
        or "no GPU" + " expected" * (expected.accelerator == "none")
    ]
    for driver in gpus.relevant(node, expected):
        parts += [f"driver {driver.version}"] * bool(driver.version)
        parts += [f"CUDA {driver.cuda}"] * driver.cuda[:1].isdecimal()
    notes = {Outcome.WARN: "warning", Outcome.UNKNOWN: "unknown", Outcome.WAIVED: "waived"}
    told = [
        found.message
        for found in findings
        if found.rule in ("fabric-ports", "gpu-kernel") and found.outcome not in notes
    ]
    told += [
        f"({notes[found.outcome]}) {found.rule}: {found.message}"
        for found in findings
        if found.outcome in notes
    ]
    return True, " ".join([", ".join(parts) + ".", *told])
