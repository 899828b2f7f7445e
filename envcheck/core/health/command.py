"""The `health` command. Whatever happens, it prints one line and exits 0 or 1 within a deadline."""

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
from envcheck.core.health.rules import LiveCase, evaluate_live_case, is_unhealthy
from envcheck.core.process.child import end_all_children
from envcheck.core.redaction import redact

# The defaults without --timeout, in seconds: for one call of a driver, and for the whole check,
# which may have to start the GPUs.
CALL_TIMEOUT = 10.0
TIMEOUT = CALL_TIMEOUT + START_TIMEOUT
KERNEL_CALL_TIMEOUT = 25.0
KERNEL_TIMEOUT = KERNEL_CALL_TIMEOUT + 3 * START_TIMEOUT  # NVML starts once, and CUDA twice
MAX_TIMEOUT = 86400

MAX_LINE_LENGTH = 1000  # Docker keeps 4096 bytes
USAGE = "health [--matrix NAME|FILE] [--timeout SECONDS] [--kernel]"
HELP = f"""usage: {USAGE}

Checks that the GPU driver responds and supports this image, and that the expected GPUs and \
fabric ports are healthy.
Prints one line, and exits 0 (healthy) or 1 (anything else).

  --matrix NAME|FILE  what to expect; several are merged in order; a bundle has one built in
  --timeout SECONDS   for the whole check (default: {TIMEOUT:g}, or {KERNEL_TIMEOUT:g} with \
--kernel)
  --kernel            also run a kernel on each GPU, which opens a context there

examples:
  envcheck health --matrix envcheck.toml
  python3 envcheck.pyz health --timeout 20"""

# The outcomes that a healthy line mentions, with the word for each
_CAVEATS = {Outcome.WARN: "warning", Outcome.UNKNOWN: "unknown", Outcome.WAIVED: "waived"}

MatrixLoader = Callable[["tuple[str, ...]"], Expected]


class InvalidUsage(Exception):
    """The command line or the matrix is invalid."""


class HealthOptions(NamedTuple):
    matrix: tuple[str, ...] = ()
    timeout: float = 0
    kernel: bool = False
    call_timeout: float = 0


def main(words: Sequence[str], load: MatrixLoader) -> int:
    """Run the command, and return its exit status.

    `load` reads the matrices that --matrix names, or else the default one. It may raise Refused.
    """
    if "--help" in words or "-h" in words:
        print(HELP)
        return 0

    try:
        options = _parse_options(list(words))
    except InvalidUsage as error:
        return print_verdict(f"{error} Usage: {USAGE}", healthy=False)

    return _run_with_deadline(options, load)


def print_verdict(text: str, *, healthy: bool) -> int:
    """Print the command's one line, and return the exit status that goes with it."""
    text = redact(text, os.environ)
    printable = "".join(character if character.isprintable() else " " for character in text)
    line = escape_ci_commands(" ".join(printable.split()))
    if len(line) > MAX_LINE_LENGTH:
        line = line[:MAX_LINE_LENGTH] + "..."

    verdict = "healthy" if healthy else "unhealthy"
    # This bypasses Python's buffer, whose failure at exit would change the status.
    with contextlib.suppress(OSError):
        os.write(1, f"{verdict}: {line}\n".encode())

    return 0 if healthy else 1


def _parse_options(words: list[str]) -> HealthOptions:
    """Parse the options by hand, because importing argparse takes as long as checking the node."""
    options = HealthOptions()
    while words:
        word = words.pop(0)
        if word == "--kernel":
            options = options._replace(kernel=True)
            continue

        name, equals, value = word.partition("=")
        if name not in ("--matrix", "--timeout"):
            raise InvalidUsage(f"There is no option {word!r}.")
        if words and not equals:
            value = words.pop(0)
        if not value:
            raise InvalidUsage(f"{name} needs a value.")

        if name == "--matrix":
            options = options._replace(matrix=(*options.matrix, value))
        else:
            options = options._replace(timeout=_parse_timeout(value))

    if options.timeout:
        return options._replace(call_timeout=options.timeout)
    if options.kernel:
        return options._replace(timeout=KERNEL_TIMEOUT, call_timeout=KERNEL_CALL_TIMEOUT)
    return options._replace(timeout=TIMEOUT, call_timeout=CALL_TIMEOUT)


def _parse_timeout(text: str) -> float:
    with contextlib.suppress(ValueError):
        seconds = float(text)
        if 0 < seconds <= MAX_TIMEOUT:
            return seconds

    raise InvalidUsage(
        f"--timeout takes a number of seconds between 0 and {MAX_TIMEOUT}, not {text!r}."
    )


def _run_with_deadline(options: HealthOptions, load: MatrixLoader) -> int:
    """Check the node in a thread, and end the process if that does not finish in time.

    The kernel can block even a read of sysfs, so the main thread does nothing but keep the time.
    """
    verdicts: list[tuple[bool, str]] = []

    def check() -> None:
        verdicts.append(_check_catching_errors(options, load))

    worker = threading.Thread(target=check, daemon=True)
    for signal_number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, signal.default_int_handler)

    reason = (
        f"The check did not finish in {options.timeout:g} s; "
        "the GPU driver or a file system is hanging."
    )
    try:
        worker.start()
        worker.join(options.timeout)
    except KeyboardInterrupt:
        reason = "The check was interrupted."

    if verdicts:
        healthy, text = verdicts[0]
        return print_verdict(text, healthy=healthy)

    for signal_number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(signal_number, signal.SIG_IGN)
    print_verdict(reason, healthy=False)
    end_all_children()
    os._exit(1)


def _check_catching_errors(options: HealthOptions, load: MatrixLoader) -> tuple[bool, str]:
    # Probes end a little early, so that a hang is reported with the call in which it happened.
    margin = min(0.5, options.timeout / 4)
    deadline = time.monotonic() + options.timeout - margin
    timeouts = Timeouts(deadline, call=options.call_timeout)

    try:
        return _check_node(load(options.matrix), options.kernel, timeouts)
    except InvalidUsage as error:
        return False, str(error)
    except BaseException as error:
        return False, f"envcheck itself failed: {type(error).__name__}: {error}"


def _check_node(expected: Expected, kernel: bool, timeouts: Timeouts) -> tuple[bool, str]:
    """Return whether the node is healthy, and the text of the line."""
    node = machine.read_machine()
    node = replace(node, drivers=_ask_drivers(expected, timeouts))

    driver = gpus.find_driver_with_gpus(node, expected)
    if driver:
        expected = expected._replace(accelerator=driver.stack)

    case = LiveCase(node, expected, driver, kernel_timeouts=timeouts if kernel else None)
    findings = evaluate_live_case(case)

    faults = [finding for finding in findings if is_unhealthy(finding)]
    if faults:
        return False, _describe_faults(faults)

    sentences = [_describe_hardware(node, expected), *_list_remarks(findings)]
    return True, " ".join(sentences)


def _ask_drivers(expected: Expected, timeouts: Timeouts) -> tuple[Driver, ...]:
    """Ask NVIDIA's driver, and then AMD's unless the first has GPUs or trouble."""
    cwd = machine.choose_working_directory()
    answers = []

    if expected.accelerator in (None, "cuda"):
        nvidia = drivers.ask_nvidia(os.environ, cwd, timeouts, or_libcuda=True)
        if nvidia.gpus or nvidia.state not in ("absent", "answered"):
            return (nvidia,)
        answers.append(nvidia)

    if expected.accelerator in (None, "rocm"):
        answers.append(drivers.ask_amd(os.environ, cwd, timeouts, sites=filter(None, sys.path)))

    return tuple(answers)


def _describe_faults(faults: list[Finding]) -> str:
    first, *others = faults
    text = f"{first.rule}: {first.message} {first.fix}"
    for fault in others:
        text += f" Also {fault.rule}: {fault.message}"
    return text


def _describe_hardware(node: Node, expected: Expected) -> str:
    """Return a sentence such as "2 x NVIDIA H100, driver 550.54, CUDA 12.4."."""
    job_gpus = gpus.list_visible_gpus(node, expected)
    if job_gpus:
        parts = [gpus.describe_gpus(job_gpus)]
    elif expected.accelerator == "none":
        parts = ["no GPU expected"]
    else:
        parts = ["no GPU"]

    for driver in gpus.select_drivers(node, expected):
        if driver.version:
            parts.append(f"driver {driver.version}")
        if driver.cuda[:1].isdecimal():
            parts.append(f"CUDA {driver.cuda}")

    return ", ".join(parts) + "."


def _list_remarks(findings: list[Finding]) -> list[str]:
    """Return the rest of a healthy line: the results for ports and kernels, then any caveats."""
    results = []
    caveats = []
    for finding in findings:
        if finding.outcome in _CAVEATS:
            caveats.append(f"({_CAVEATS[finding.outcome]}) {finding.rule}: {finding.message}")
        elif finding.rule in ("fabric-ports", "gpu-kernel"):
            results.append(finding.message)

    return results + caveats
