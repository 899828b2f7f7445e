"""The Action and the GitLab job, on a digest in a real registry with TLS and a login."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.support import actions
from tests.support.project import PROJECT
from tests.support.registry import PASSWORD, USER
from tests.support.registry import lab as lab
from tests.support.registry import running_lab as running_lab
from tests.support.tagging import DOCKERFILE, MATRIX, index_as_buildx_pushes


@pytest.fixture(autouse=True)
def checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.toml").write_text(MATRIX)
    Path("Dockerfile").write_text(DOCKERFILE)


def push_by_digest(lab, path, **states):
    layout, index = index_as_buildx_pushes(**states)
    lab.push(f"{path}:{index['digest']}", layout, index)
    return index["digest"]


def run_the_workflows_gate(image, digest):
    """Run the Action with the inputs that the example workflow gives it."""
    workflow = yaml.safe_load((PROJECT / "examples/github-workflow.yml").read_text())
    (step,) = [step for step in workflow["jobs"]["image"]["steps"] if step.get("id") == "gate"]
    values = {
        "env.IMAGE": image,
        "steps.build.outputs.digest": digest,
        "github.sha": "abc",
        "github.event_name == 'push'": "true",
    }

    inputs = {}
    for name, text in step["with"].items():
        inputs[name] = re.sub(r"\$\{\{ (.*?) }}", lambda match: values[match[1]], text)
    return actions.check_step(**{**inputs, "hosts": "", "matrix": "m.toml"})


def name_the_cache():
    context = {"steps.install.outputs.cache": f"{os.environ['XDG_CACHE_HOME']}/envcheck"}
    step = actions.run_step("contents", {"cache": "train"}, context)
    assert step.status == 0, step.log
    return step.outputs.get("key")


@pytest.mark.integration
def test_the_action_marks_the_line_and_then_tags_the_repaired_image(lab):
    image = f"{lab.address}/action"
    assert name_the_cache() is None

    failed = run_the_workflows_gate(image, push_by_digest(lab, "action", arm64="bad"))
    assert (failed.status, failed.outputs) == (1, {"verdict": "fail", "digest": ""})
    assert (lab.digest("action:abc"), lab.digest("action:latest")) == (None, None)

    # The runner obeys commands only after the token that ends the pause.
    pause, resume, annotation = re.findall("^::.*", failed.log, re.MULTILINE)
    assert resume == f"::{pause.removeprefix('::stop-commands::')}::"
    assert annotation.startswith("::error file=Dockerfile,line=3,")
    key = name_the_cache()
    assert key.startswith("envcheck/train/")

    digest = push_by_digest(lab, "action")
    passed = run_the_workflows_gate(image, digest)
    assert (passed.status, passed.outputs["digest"]) == (0, f"{image}@{digest}")
    assert lab.digest("action:abc") == lab.digest("action:latest") == digest

    # The same layers are not saved again, and a cache that has changed is.
    assert name_the_cache() == key
    next(Path(os.environ["XDG_CACHE_HOME"]).rglob("*.layer")).unlink()
    assert name_the_cache() != key


@pytest.mark.integration
def test_the_gitlab_job(lab, tmp_path):
    """The build job needs buildx, so the test pushes the digest and writes its build.json."""
    job = yaml.safe_load((PROJECT / "examples/gitlab-ci.yml").read_text())["image-gate"]
    digest = push_by_digest(lab, "gitlab")
    Path("build.json").write_text(json.dumps({"containerimage.digest": digest}))

    env = {
        "CI_REGISTRY": lab.address,
        "CI_REGISTRY_IMAGE": f"{lab.address}/gitlab",
        "CI_REGISTRY_USER": USER,
        "CI_REGISTRY_PASSWORD": PASSWORD,
        "CI_COMMIT_SHA": "abc",
        "XDG_CACHE_HOME": job["variables"]["XDG_CACHE_HOME"].replace("$CI_PROJECT_DIR", "."),
        "ENVCHECK_SOURCE": PROJECT,
        "DOCKER_CONFIG": tmp_path / "no-login",
        "TMPDIR": tmp_path,
    }
    # The test's authority is for the registry alone, and pip must not be held to it.
    trust = f"export SSL_CERT_FILE={lab.env['SSL_CERT_FILE']}"
    lines = ["unset SSL_CERT_FILE", *job["before_script"], trust, *job["script"]]
    script = ["bash", "-eo", "pipefail", "-c", "\n".join(lines)]
    done = subprocess.run(script, env={**os.environ, **env}, capture_output=True, text=True)

    assert done.returncode == 0, done
    assert lab.digest("gitlab:abc") == digest
    artifacts = [*job["artifacts"]["paths"], job["artifacts"]["reports"]["junit"]]
    assert all(Path(path).is_file() for path in artifacts)
    assert list(Path(*job["cache"]["paths"]).rglob("*.layer"))
