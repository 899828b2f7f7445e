"""Runs the shell steps of action.yml as GitHub's runner does."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import yaml

from tests.support.project import PROJECT

ACTION = yaml.safe_load((PROJECT / "action.yml").read_text())


class Step(NamedTuple):
    status: int
    outputs: dict
    summary: str
    log: str


def run_step(name, inputs, context=()):
    """Its files are below the working directory."""
    values = {
        f"inputs.{key}": inputs.get(key, spec.get("default"))
        for key, spec in ACTION["inputs"].items()
    }
    values.update(context)
    step = next(step for step in ACTION["runs"]["steps"] if step["id"] == name)
    scratch = Path(tempfile.mkdtemp(dir=Path.cwd()))
    script, output, summary = (scratch / name for name in ("script", "output", "summary"))
    for path, text in ((script, step["run"]), (output, ""), (summary, "")):
        path.write_text(text)
    env = {
        key: re.sub(r"\$\{\{ (\S+) }}", lambda found: values[found[1]], text)
        for key, text in step["env"].items()
    }
    env.update(
        RUNNER_TEMP=scratch,
        GITHUB_ACTION_PATH=PROJECT,
        GITHUB_OUTPUT=output,
        GITHUB_STEP_SUMMARY=summary,
    )
    command = ["bash", "--noprofile", "--norc", "-eo", "pipefail", script]
    done = subprocess.run(command, env={**os.environ, **env}, capture_output=True, text=True)
    outputs = dict(line.split("=", 1) for line in output.read_text().splitlines())
    return Step(done.returncode, outputs, summary.read_text(), done.stdout + done.stderr)


def check_step(command=None, **inputs):
    command = command or Path(sys.executable).with_name("envcheck")
    return run_step("check", inputs, {"steps.install.outputs.command": str(command)})
