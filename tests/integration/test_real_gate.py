"""Each way into the gate, against a real registry: nox, Podman and GitHub's Action."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import actions
from tests.support.actions import PROJECT
from tests.support.gate import (
    id_of,
    lab_fixture,  # noqa: F401 (fixtures)
    moving_the_tag,
    served_fixture,  # noqa: F401 (fixtures)
)
from tests.support.images import cached, run
from tests.support.needs import need_tool
from tests.support.registry import registry

pytestmark = pytest.mark.integration

# The end of a client that tells of a moved tag only once the push is over
ANSWERS_AFTER_THE_PUSH = """
status=$?
[ "$1" = push ] && touch pushed
while [ "$1" = image ] && [ -d moved ] && [ ! -e pushed ]; do sleep 0.1; done
exit $status
"""


def test_a_tag_that_moves_as_docker_begins_to_push_is_noticed_and_set_right(
    lab, monkeypatch, capsys
):
    run("docker", "tag", lab.good, lab.name)
    moving_the_tag(lab, monkeypatch, before="push")
    assert lab.push() == 3
    assert "has been set to the checked one" in capsys.readouterr().err
    assert lab.arrived()[0] == id_of(lab.good)


def test_a_push_is_stopped_before_the_image_that_took_the_tag_goes_out(lab, monkeypatch, capsys):
    """The client waits after the move, which stands for round trips to a remote registry."""
    run("docker", "tag", lab.good, lab.name)
    moving_the_tag(lab, monkeypatch, before="push")
    client = Path("bin/docker")
    client.write_text(client.read_text().replace("\nexec", " && exec sleep 600\nexec"))
    assert lab.push() == 3
    assert "the push was stopped" in capsys.readouterr().err
    assert (lab.arrived()[0], id_of(lab.name)) == (id_of(lab.good), id_of(lab.bad))


def test_an_unchecked_image_is_named_even_if_it_cannot_be_replaced(lab, monkeypatch, capsys):
    run("docker", "tag", lab.good, lab.name)
    moving_the_tag(lab, monkeypatch, before="push")
    client = Path("bin/docker")
    fails = '[ "$1" = push ] && [ -d moved ] && exit 1\n'
    script = client.read_text().replace("sh\n", "sh\n" + fails, 1).replace("\nexec ", "\n")
    client.write_text(script + ANSWERS_AFTER_THE_PUSH)
    assert lab.push() == 3
    image, digest = lab.arrived()
    assert (image, f"{digest} was pushed unchecked" in capsys.readouterr().err) == (
        id_of(lab.bad),
        True,
    )


def test_a_registry_that_wants_a_login(lab, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path / "no-login"))
    with registry(tmp_path / "locked", login=True) as address:
        lab.name = f"{address}/train:1.4"
        assert lab.push(lab.good, "--to", lab.name) == 3
    assert "docker login" in capsys.readouterr().err


def test_the_action_pushes_only_what_passes(lab):
    inputs = {"matrix": "m.toml", "push": "true", "args": f" --to={lab.name}\n\n--tier=static\r\n"}
    failed = actions.check_step(target=lab.bad, **inputs)
    assert (failed.status, failed.outputs, lab.arrived()) == (
        1,
        {"verdict": "fail", "digest": ""},
        None,
    )
    assert "envcheck: FAIL" in failed.summary
    passed = actions.check_step(target=lab.good, **inputs)
    assert (passed.status, passed.outputs["verdict"]) == (0, "pass")
    assert passed.outputs["digest"].endswith(f"@{lab.arrived()[1]}")
    assert passed.outputs["digest"] in passed.summary


@pytest.mark.parametrize("engine", ["podman", "docker"])
def test_podman_pushes_the_id_under_either_name(lab, monkeypatch, engine):
    need_tool("podman")
    Path("registries.conf").write_text(
        f'[[registry]]\nlocation = "{lab.address}"\ninsecure = true\n'
    )
    monkeypatch.setenv("CONTAINERS_REGISTRIES_CONF", os.path.abspath("registries.conf"))
    run("docker", "save", "--output=images.tar", lab.good, lab.bad)
    run("podman", "load", "--input=images.tar")
    Path("bin").mkdir()
    Path("bin/docker").write_text(
        '#!/bin/sh\necho "Emulate Docker CLI using podman." >&2\nexec podman "$@"\n'
    )
    Path("bin/docker").chmod(0o755)
    try:
        with monkeypatch.context() as patch:
            patch.setenv("PATH", f"{Path.cwd()}/bin:{os.environ['PATH']}")
            assert (lab.push(lab.bad, "--to", lab.name, f"--engine={engine}"), lab.arrived()) == (
                1,
                None,
            )
            assert (
                lab.push(lab.good, "--to", lab.name, f"--engine={engine}", "--digest-file=digest")
                == 0
            )
    finally:
        run("podman", "rmi", lab.good, lab.bad)
    assert lab.arrived() == (id_of(lab.good), Path("digest").read_text().strip().partition("@")[2])


def test_nox(lab):
    nox = [
        sys.executable,
        "-m",
        "nox",
        "-f",
        PROJECT / "noxfile.py",
        "--envdir",
        Path.cwd() / "nox",
        "-s",
        "push",
    ]
    options = ["--", lab.name, "--matrix=m.toml", "--tier=static", "--report-dir=out"]
    for image, status in ((lab.bad, 1), (lab.good, 0)):
        assert lab.arrived() is None
        run("docker", "tag", image, lab.name)
        assert subprocess.run([*nox, *options]).returncode == status
    assert lab.arrived()[0] == id_of(lab.good)


def test_the_action_installs_envcheck_with_its_templates(lab):
    installed = actions.run_step("install", {"python": sys.executable})
    assert installed.status == 0, installed.log
    done = actions.check_step(installed.outputs["command"], target=lab.good, args="--tier=static")
    assert (done.status, done.outputs) == (0, {"verdict": "pass", "digest": ""})
    assert "Content-Security-Policy" in Path("envcheck-reports/report.html").read_text()


def test_actionlint_and_shellcheck(tmp_path):
    create = (
        need_tool("micromamba"),
        "create",
        "--yes",
        "--quiet",
        "--channel=conda-forge",
        "actionlint",
        "shellcheck",
    )
    tools = cached("actionlint", lambda path: run(*create, "--prefix", path)) / "bin"
    for folder in (".git", ".github/workflows", "action"):
        (tmp_path / folder).mkdir(parents=True)
    shutil.copy(PROJECT / "action.yml", tmp_path / "action")
    example = (
        (PROJECT / "examples/github-workflow.yml")
        .read_text()
        .replace("OWNER/envcheck@REF", "./action")
    )

    def complaints(workflow):
        (tmp_path / ".github/workflows/image.yml").write_text(workflow)
        command = [tools / "actionlint", f"-shellcheck={tools}/shellcheck"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        return done.stdout + done.stderr

    assert complaints(example) == ""
    assert 'input "host" is not defined' in complaints(example.replace("hosts:", "host:"))
    for step in actions.ACTION["runs"]["steps"]:  # which actionlint does not look into
        command = [tools / "shellcheck", "--shell=bash", "-"]
        subprocess.run(command, input=step.get("run", ""), text=True, check=True)
