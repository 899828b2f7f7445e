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


def try_stack(stack, only="", earlier=None):
    """The stack's record. `only` is a pattern for the names of breakages.

    The judge is not asked again about what is in an `earlier` record of the same versions.
    """
    with tempfile.TemporaryDirectory(dir=parts.scratch()) as folder:
        image, versions = stack.build(Path(folder))
        same = earlier and earlier["versions"] == versions
        judged = {"healthy": earlier["healthy"], **earlier["broken"]} if same else {}
        healthy = _look(stack, image, judged.get("healthy"))
        _tell(stack.name, "healthy", healthy)
        broken = {}
        for breakage in (each for each in BREAKAGES[stack.name] if re.search(only, each.name)):
            with image.changed():
                breakage.make(image)
                broken[breakage.name] = _look(stack, image, judged.get(breakage.name))
            _tell(stack.name, breakage.name, broken[breakage.name])
    return {"versions": versions, "healthy": healthy, "broken": broken}


def _look(stack, image, judged):
    return {"error": judged["error"] if judged else _judge(stack, image), **_validate(image)}


def _judge(stack, image):
    """How the job ends, if it fails."""
    done = image.run(*stack.command)
    return (
        f"exit status {done.returncode}\n{done.stderr[-1500:].strip()}" if done.returncode else ""
    )


def _validate(image):
    """As a user with no matrix runs it."""
    report = image.root.folder.with_name("report.json")
    report.unlink(missing_ok=True)
    variables = [f"--env={name}={value}" for name, value in image.env.items()]
    command = [
        sys.executable,
        "-m",
        "envcheck",
        "validate",
        image.root.folder,
        "--tier=static",
        "--json",
        report,
    ]
    done = subprocess.run([*command, *variables], capture_output=True, text=True)
    if done.returncode not in (0, 1) or not report.exists():
        raise RuntimeError(f"envcheck ended with {done.returncode}:\n{done.stdout}{done.stderr}")
    findings = json.loads(report.read_text())["findings"]
    return {
        "status": done.returncode,
        "findings": [found for found in findings if found["outcome"] in COMPLAINTS],
    }


def _tell(stack, name, look):
    first = next(
        (f"{f['outcome']} {f['rule']} {f['subject']}" for f in look["findings"]), "nothing"
    )
    print(
        f"{stack}, {name}: the job {'fails' if look['error'] else 'runs'}; envcheck says {first}",
        flush=True,
    )
