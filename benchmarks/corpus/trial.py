"""One stack before the judge and before envcheck: healthy, then broken in each way."""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.corpus import parts
from benchmarks.corpus.breakages import BREAKAGES

COMPLAINTS = ("fail", "unknown", "warn")


def try_stack(stack, only=""):
    """The stack's record. `only` is a pattern for the names of breakages."""
    with tempfile.TemporaryDirectory(dir=parts.scratch()) as folder:
        image, versions = stack.build(Path(folder))
        healthy = _look(stack, image)
        _tell(stack.name, "healthy", healthy)
        broken = {}
        for breakage in (each for each in BREAKAGES[stack.name] if re.search(only, each.name)):
            with image.changed():
                breakage.make(image)
                broken[breakage.name] = _look(stack, image)
            _tell(stack.name, breakage.name, broken[breakage.name])
    return {"versions": versions, "healthy": healthy, "broken": broken}


def _look(stack, image):
    return {"error": _judge(stack, image), **_validate(image)}


def _judge(stack, image):
    """How the job ends, if it fails."""
    done = image.run(*stack.command)
    return f"exit status {done.returncode}\n{done.stderr[-1500:].strip()}" if done.returncode else ""


def _validate(image):
    """As a user with no matrix runs it."""
    report = image.root.folder.with_name("report.json")
    report.unlink(missing_ok=True)
    variables = [f"--env={name}={value}" for name, value in image.env.items()]
    command = [sys.executable, "-m", "envcheck", "validate", image.root.folder, "--tier=static", "--json", report]
    done = subprocess.run([*command, *variables], capture_output=True, text=True)
    if done.returncode not in (0, 1) or not report.exists():
        raise RuntimeError(f"envcheck ended with {done.returncode}:\n{done.stdout}{done.stderr}")
    findings = json.loads(report.read_text())["findings"]
    return {"status": done.returncode, "findings": [found for found in findings if found["outcome"] in COMPLAINTS]}


def _tell(stack, name, look):
    first = next((f"{f['outcome']} {f['rule']} {f['subject']}" for f in look["findings"]), "nothing")
    print(f"{stack}, {name}: the job {'fails' if look['error'] else 'runs'}; envcheck says {first}", flush=True)
