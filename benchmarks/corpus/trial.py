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
        healthy = _look(stack, image, judged.get("healthy"), at_exec=True)
        _tell(stack.name, "healthy", healthy)
        broken = {}
        for breakage in (each for each in BREAKAGES[stack.name] if re.search(only, each.name)):
            with image.changed():
                breakage.make(image)
                broken[breakage.name] = _look(
                    stack, image, judged.get(breakage.name), stack.breaks_at_exec
                )
            _tell(stack.name, breakage.name, broken[breakage.name])
    return {"versions": versions, "healthy": healthy, "broken": broken}


def _look(stack, image, judged, at_exec):
    """The judge's error, and envcheck's verdict at static. That at exec is under "exec"."""
    look = {"error": judged["error"] if judged else _judge(stack, image)}
    look |= _validate(image, "static")
    if at_exec:
        look["exec"] = _validate(image, "exec")
    return look


def _judge(stack, image):
    """How the job ends, if it fails."""
    done = image.run(*stack.command)
    return (
        f"exit status {done.returncode}\n{done.stderr[-1500:].strip()}" if done.returncode else ""
    )


def _validate(image, tier):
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
        f"--tier={tier}",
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
        "rehearsed": [found["message"] for found in findings if found["rule"] == "rehearsal"],
    }


def _tell(stack, name, look):
    verdicts = f"envcheck says {_name_first(look)}"
    if "exec" in look:
        verdicts += f"; at exec, {_name_first(look['exec'])}"
    print(
        f"{stack}, {name}: the job {'fails' if look['error'] else 'runs'}; {verdicts}", flush=True
    )


def _name_first(verdict):
    names = (f"{f['outcome']} {f['rule']} {f['subject']}" for f in verdict["findings"])
    return next(names, "nothing")
