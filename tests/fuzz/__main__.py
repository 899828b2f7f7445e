"""Runs each harness under atheris, in its own process: `nox -s fuzz -- [SECONDS] [HARNESS...]`."""

import argparse
import io
import multiprocessing
import os
import re
import sys
import tempfile
from contextlib import redirect_stderr
from pathlib import Path

import atheris

from tests.fuzz import harnesses

KEPT = Path("reports/fuzz")
LIMITS = ("-timeout=20", "-rss_limit_mb=1024")  # for one input


def fuzz(name, harness, seconds):
    """Whether it found nothing. The corpus is kept, so that the next run goes on from it."""
    corpus, log = KEPT / name, KEPT / f"{name}.log"
    corpus.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        for number, seed in enumerate(harness.seeds(Path(scratch))):
            (corpus / f"seed-{number}").write_bytes(seed)
    argv = [
        name,
        str(corpus),
        f"-max_total_time={seconds}",
        f"-artifact_prefix={corpus}-",
        "-print_final_stats=1",
    ]
    child = multiprocessing.get_context("fork").Process(
        target=_run, args=(harness, [*argv, *LIMITS], log)
    )
    before = os.times()
    child.start()
    child.join()
    spent = sum(os.times()[2:4]) - sum(before[2:4])
    runs = re.findall(r"number_of_executed_units: (\d+)", log.read_text(errors="replace")) or ["0"]
    verdict = f"FAILED: see {log}" if child.exitcode else "ok"
    print(
        f"{name:24}{int(runs[-1]):>10,} inputs in {spent:4.0f} CPU-seconds  {verdict}", flush=True
    )
    return not child.exitcode


def _run(harness, argv, log):
    """libFuzzer ends the process that it runs in."""
    with log.open("wb") as file:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(file.fileno(), stream.fileno())
    atheris.Setup(argv, harness.accepts)
    atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser(prog="nox -s fuzz --")
    parser.add_argument(
        "seconds", nargs="?", type=int, default=60, help="for each harness (default: 60)"
    )
    parser.add_argument("harness", nargs="*", default=[], help="default: all")
    asked = parser.parse_args()
    print("Instrumenting envcheck", flush=True)
    with atheris.instrument_imports(include=["envcheck"]), redirect_stderr(io.StringIO()):
        known = harnesses()
    if asked.seconds < 1 or not set(asked.harness) <= set(known):
        parser.error(f"give one second or more, and any of: {', '.join(known)}")
    results = [fuzz(name, known[name], asked.seconds) for name in asked.harness or known]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
