"""The manual's commands run.

A name in a command, such as train:1.4, stands for a tiny real target. One that `places` does not
know fails the test.
"""

import contextlib
import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import nox.registry
import pytest

import noxfile
from envcheck.cli import main as cli
from envcheck.cli.options import read_options
from envcheck.matrix import document
from tests.support import apptainer, archives, enroot, fleet, schedulers, stacks
from tests.support.command import envcheck
from tests.support.docs import COMMANDS
from tests.support.docs import here as here
from tests.support.files import Files
from tests.support.gate import (
    lab_fixture,  # noqa: F401 (fixtures)
    served_fixture,  # noqa: F401 (fixtures)
)
from tests.support.images import run as run_program
from tests.support.project import PROJECT
from tests.support.roots import Root, need_sandbox
from tests.support.scripted_registry import scripted_server

OF_CLUSTERS = ("ssh://", "slurm://", "container://", "k8s://")
PLUGIN = PROJECT / "examples/envcheck-plugin"


@pytest.fixture(scope="module")
def registry_server():
    with scripted_server() as server:
        yield server


@pytest.fixture(scope="module")
def places(tmp_path_factory, registry_server):
    """What each name of a target stands for."""
    folder = tmp_path_factory.mktemp("docs")
    root = Root(folder)
    stacks.torch(root)
    tiny = apptainer.sandbox(Files(folder / "tiny", "/opt"))
    stacks.nccl(tiny, "/usr/lib/libnccl.so.2", "2.21.5")
    layers, layout = [archives.tar({"etc/os-release": "ID=debian\n"})], registry_server.layout
    platforms = layout.index(
        *(layout.image(layers, architecture=each) for each in ("amd64", "arm64"))
    )
    saved = archives.write(folder / "saved.tar", archives.saved(layers, "train:1.4"))
    return {
        **dict.fromkeys(
            ("image:tag", "train:1.4", "train:1.5", "serve:2.0", "node"), str(root.folder)
        ),
        **dict.fromkeys(("good.json", "n*.json"), str(fleet.STORED)),
        "train.sandbox/": str(tiny.folder),
        "train.sif": str(apptainer.sif(tiny.folder, folder / "train.sif")),
        "train.sqsh": str(enroot.sqsh(tiny.folder, folder / "train.sqsh")),
        "train.tar": saved,
        "images.tar:train:1.4": f"{saved}:train:1.4",
        "docker-archive:images.tar:train:1.4": f"docker-archive:{saved}:train:1.4",
        "registry:registry.example.com/train:1.4": registry_server.publish(platforms),
        "build/oci": archives.write(folder / "oci", layout.holding(platforms), "folder"),
    }


def placed(words, places):
    """A subcommand's words, with its targets replaced. None if one of them is on a cluster."""
    arguments = cli.parse_arguments(words[: words.index("--")] if "--" in words else words)
    if "env" in arguments:
        read_options(arguments).load_matrix()
    named = [
        getattr(arguments, field) for field in ("target", "before", "after") if field in arguments
    ]
    named += (arguments.targets or ["node"]) if "targets" in arguments else []
    assert [
        name for name in named if name not in places and not name.startswith(OF_CLUSTERS)
    ] == [], "add it to places"
    if any(name.startswith(OF_CLUSTERS) for name in named):
        return None
    if getattr(arguments, "tier", None) in ("exec", "gpu"):
        need_sandbox()
    words = [words[0], *[name for name in named if name not in words], *words[1:]]
    return [places[word] if word in named else word for word in words]


def with_saved_nodes(words):
    """The schedulers are saved outputs, which also give the fleets that the manual names."""
    labels = schedulers.discovered("NVIDIA-A100-SXM4-80GB", "8.0", "580.65.06")
    Path("nodes.json").write_text(schedulers.as_list(schedulers.node("a1", labels)))
    Path("nodes.txt").write_text(schedulers.slurm_node("a1", "gpu:a100:4"))

    for fleet_name, nodes in (("fleet.toml", "nodes.json"), ("slurm.toml", "nodes.txt")):
        if fleet_name in words:
            Path(fleet_name).write_text(envcheck("hosts", nodes).stdout)

    if words[0] != "hosts":
        return words
    saved = {"kubernetes": "nodes.json", "slurm": "nodes.txt"}
    return [saved.get(word, word) for word in words]


def pushing(words, lab):
    """The image is the engine's, and every name in a registry is that of the one on loopback."""
    run_program("docker", "tag", lab.good, lab.name)
    arguments = cli.parse_arguments(words)
    names = dict.fromkeys([arguments.image, *arguments.to], lab.name)
    if arguments.image.startswith("registry:"):
        run_program("docker", "push", lab.name)
        names[arguments.image] = f"registry:{lab.name}"
    return [names.get(word, word) for word in words]


def through_nox(verb, words):
    """The real session, in this environment. tests/integration has nox make one."""
    session = SimpleNamespace(
        bin=os.path.dirname(sys.executable), posargs=words, invoked_from=".", error=sys.exit
    )
    with pytest.MonkeyPatch.context() as patch, contextlib.suppress(SystemExit):
        patch.setattr(noxfile, "install", lambda session: None)
        patch.setattr(noxfile, "ROOT", Path.cwd())
        getattr(noxfile, verb)(session)
    return {"pass": 0, "fail": 1}[json.loads(Path("reports/report.json").read_text())["verdict"]]


def with_the_plugin(words):
    """A process loads its plugins once, so this needs a new one.

    tests/rootfs/plugins has pip install it.
    """
    entries = document.read_toml(PLUGIN / "pyproject.toml")["project"]["entry-points"][
        "envcheck.plugins"
    ]
    files = Files(Path("site"), "/")
    files.distribution("example", "1")
    files.write(
        "example-1.dist-info/entry_points.txt",
        "[envcheck.plugins]\n{} = {}".format(*entries.popitem()),
    )
    env = {**os.environ, "PYTHONPATH": f"site:{PLUGIN}", "PYTHONDONTWRITEBYTECODE": "1"}
    return subprocess.run([sys.executable, "-m", "envcheck", *words], env=env).returncode


def through_pytest(words, places):
    words = shlex.split(re.sub("--envcheck=", "--envcheck ", shlex.join(words)))
    assert "--envcheck" in words, "of pytest's commands, only those with --envcheck can be placed"
    line = re.sub(
        r"--envcheck (\S+)",
        lambda found: shlex.quote(f"--envcheck={places[found[1]]}"),
        shlex.join(words),
    )
    return subprocess.run([sys.executable, "-m", "pytest", *shlex.split(line)]).returncode


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.usefixtures("here")
@pytest.mark.integration
def test_a_command_gives_a_verdict(command, places, request, capfd):
    program, *words = shlex.split(command)
    words = words[: words.index(">")] if ">" in words else words
    if program == "pytest":
        assert through_pytest(words, places) in (0, 1)
        assert re.search(r"\d+ passed", capfd.readouterr().out)
        return
    if program == "nox":
        assert (words[0], words[1] in nox.registry.get()) == ("-s", True)
        words = [words[1], *words[3:]]
        if words[0] not in cli.COMMANDS:
            return  # a session for developers, such as the one that runs this test
    if words[0] == "health":
        said = subprocess.run(
            [sys.executable, "-m", "envcheck", *words], capture_output=True, text=True
        ).stdout
        assert re.match(r"healthy: |unhealthy: (gpu|fabric|driver)[\w-]*: ", said)
        return
    words = with_saved_nodes(words)
    words = (
        pushing(words, request.getfixturevalue("lab"))
        if words[0] == "push"
        else placed(words, places)
    )
    if words is None:
        return
    if program == "nox":
        status = through_nox(words[0], words[1:])
    else:
        status = with_the_plugin(words) if "checkpoint-location" in words else cli.main(words)
    out, err = capfd.readouterr()
    assert status in (0, 1), err
    last = {"validate": "PASS|FAIL", "diff": "PASS|FAIL", "push": "PUSHED"}.get(words[0])
    assert last is None or re.match(last, out.splitlines()[-1])
