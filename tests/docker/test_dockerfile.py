"""The lines of findings, in images that real builders made."""

import json
import os
import subprocess
import uuid
from pathlib import Path

import pytest

from envcheck.cli.main import main
from envcheck.targets.container.engine import Engine
from tests.support.files import Files
from tests.support.images import base_tar, run
from tests.support.needs import need, need_docker, need_tool
from tests.support.registry import registry

MATRIX = """\
schema = 1
commands = ["alpha", "beta", "gamma"]
[env]
STATE = "good"
"""
COPIES = """\
FROM scratch
COPY alpha /usr/bin/
COPY beta /usr/bin/
ENV STATE=bad
"""
STAGES = """\
FROM scratch AS base
ADD busybox.tar /
ARG WHERE=/usr/bin WORDS="a b"
COPY alpha $WHERE/

FROM base AS builder
COPY beta gamma /out/

FROM base
COPY --from=builder --chown=0:0 /out/beta /usr/bin/
COPY gamma /gamma
SHELL ["/bin/sh", "-e", "-c"]
ARG MOOD=bad
RUN cat /gamma \\
    # a comment
    >/usr/bin/gamma && /usr/bin/busybox chmod +x /usr/bin/gamma
ENV STATE="$MOOD"
"""


@pytest.fixture
def tag(tmp_path, monkeypatch):
    """A name for an image, in a directory with programs that each lack a library."""
    need_docker()
    monkeypatch.chdir(tmp_path)
    Path("m.toml").write_text(MATRIX)
    for name in ("alpha", "beta", "gamma"):
        Files(tmp_path, "/").program(f"/{name}", needs={f"lib{name}.so.1": [name]})

    name = f"localhost/envcheck-test:{uuid.uuid4().hex[:12]}"
    yield name
    subprocess.run(["docker", "rmi", name], capture_output=True)


def find_lines(target, *options, tier="static"):
    """Return the line of each program, and of each variable, that a finding blames."""
    words = ["--matrix=m.toml", f"--tier={tier}", "--dockerfile=Dockerfile", "--json=report.json"]
    assert main(["validate", target, *words, *options]) == 1

    lines = {}
    for finding in json.loads(Path("report.json").read_text())["findings"]:
        for text in finding["evidence"]:
            if text.startswith("line "):
                _, location, _, subject, *_ = text.split()
                lines[os.path.basename(subject)] = int(location.removeprefix("Dockerfile:"))
    return lines


def add_loader():
    """Return lines that give the programs a libc, so that each fails for its own library alone."""
    for path in ("/lib64/ld-linux-x86-64.so.2", "/lib/x86_64-linux-gnu/libc.so.6"):
        Path("root" + path).parent.mkdir(parents=True, exist_ok=True)
        Path("root" + path).write_bytes(Path(path).read_bytes())
        Path("root" + path).chmod(0o755)
    return "COPY root /\n"


@pytest.mark.integration
def test_an_engines_image(tag, capsys):
    Path("Dockerfile").write_text(COPIES + add_loader())
    run("docker", "build", "--tag", tag, ".")

    assert find_lines(tag) == {"alpha": 2, "beta": 3, "STATE": 4}
    assert "the local copy" in capsys.readouterr().out


@pytest.mark.integration
def test_a_stale_dockerfile_and_a_full_disk_cost_only_lines(tag, monkeypatch, capsys):
    dockerfile = COPIES + add_loader()
    Path("Dockerfile").write_text(dockerfile)
    run("docker", "build", "--tag", tag, ".")

    # The classic builder's history has the same text for both COPYs.
    swapped = dockerfile.replace("COPY alpha", "COPY beta").replace("/\nCOPY beta", "/\nCOPY alpha")
    Path("Dockerfile").write_text(swapped)
    assert find_lines(tag).items() <= {"alpha": 3, "beta": 2, "STATE": 4}.items()

    def run_with_a_full_disk(engine, command, stdout=subprocess.DEVNULL):
        with open("/dev/full", "wb") as full:
            run_to_completion(engine, command, full if "save" in command.argv else stdout)

    run_to_completion = Engine.run_to_completion
    monkeypatch.setattr(Engine, "run_to_completion", run_with_a_full_disk)
    assert find_lines(tag) == {"STATE": 4}
    assert "No file has a line of Dockerfile: `docker save` failed" in capsys.readouterr().out


@pytest.mark.integration
def test_the_layers_are_read_once_for_all_hosts(tag, capsys):
    Path("Dockerfile").write_text(COPIES + add_loader())
    run("docker", "build", "--tag", tag, ".")

    hosts = ["--host=gpu=A100,user=1000", "--host=gpu=H100,user=2000"]
    assert find_lines(tag, *hosts) == {"alpha": 2, "beta": 3, "STATE": 4}
    assert capsys.readouterr().err.count("exporting the layers") == 1


def write_stages():
    Path("busybox.tar").write_bytes(base_tar("busybox").read_bytes())
    Path("Dockerfile").write_text(STAGES + add_loader())


@pytest.mark.integration
@pytest.mark.parametrize("buildkit", ["0", "1"])
def test_stages_built_by_docker(tag, buildkit, monkeypatch):
    write_stages()
    monkeypatch.setenv("DOCKER_BUILDKIT", buildkit)
    # Debian's own client can use BuildKit without buildx.
    client = "/usr/bin/docker" if os.path.exists("/usr/bin/docker") else "docker"
    run(client, "build", "--network=none", "--tag", tag, ".")
    run("docker", "save", "--output=image.tar", tag)

    expected = {"alpha": 4, "beta": 10, "gamma": 14, "STATE": 17}
    assert find_lines(tag) == find_lines("image.tar") == expected


@pytest.mark.integration
@pytest.mark.parametrize(
    ("layers", "expected"),
    [("true", {"alpha": 4, "beta": 10, "gamma": 14, "STATE": 17}), ("false", {"STATE": 17})],
)
def test_stages_built_by_podman(tag, layers, expected, tmp_path, monkeypatch):
    need_tool("podman")
    need(os.geteuid() == 0, "needs root")
    write_stages()
    storage = f'driver = "vfs"\ngraphroot = "{tmp_path}/.graph"\nrunroot = "{tmp_path}/.run"\n'
    Path("storage.conf").write_text(f"[storage]\n{storage}")
    monkeypatch.setenv("CONTAINERS_STORAGE_CONF", os.path.abspath("storage.conf"))

    run("podman", "build", "--isolation=chroot", f"--layers={layers}", "--tag", tag, ".")
    assert find_lines(tag, "--engine=podman") == expected


@pytest.mark.integration
@pytest.mark.parametrize("tier", ["static", "exec"])
def test_an_image_in_a_registry(tag, tier, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    Path("Dockerfile").write_text(COPIES + add_loader())

    with registry(tmp_path / "registry") as address:
        name = f"{address}/train:1"
        run("docker", "build", "--tag", name, ".")
        try:
            run("docker", "push", name)
            lines = find_lines(f"registry:{name}", tier=tier)
        finally:
            run("docker", "rmi", name)

    assert lines == {"alpha": 2, "beta": 3, "STATE": 4}
