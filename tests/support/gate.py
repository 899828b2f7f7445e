"""A registry, with an image that may go there and one that may not."""

import json
import os
import shutil
import subprocess
import urllib.error
import urllib.request
import uuid
from pathlib import Path

import pytest

from envcheck.cli.main import main
from tests.support.images import run
from tests.support.registry import registry


class Lab:
    """Busybox images, of which the matrix in m.toml passes only `good`."""

    def __init__(self, address, good, bad):
        self.address, self.good, self.bad = address, good, bad
        self.repository = f"train-{uuid.uuid4().hex[:8]}"
        self.name = f"{address}/{self.repository}:1.4"

    def push(self, *arguments):
        return main(["push", *(arguments or [self.name]), "--matrix=m.toml", "--tier=static"])

    def arrived(self):
        """The id and the digest of what the registry has under the tag."""
        accept = (
            "application/vnd.docker.distribution.manifest.v2+json, "
            "application/vnd.oci.image.manifest.v1+json"
        )
        url = f"http://{self.address}/v2/{self.repository}/manifests/1.4"
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener.open(urllib.request.Request(url, headers={"Accept": accept})) as answer:
                return json.load(answer)["config"]["digest"], answer.headers[
                    "Docker-Content-Digest"
                ]
        except urllib.error.HTTPError as error:
            error.close()
            if error.code != 404:
                raise
            return None


def id_of(name):
    return run("docker", "image", "inspect", "--format={{.Id}}", name)


@pytest.fixture(scope="module", name="served")
def served_fixture(images, tmp_path_factory):
    with registry(tmp_path_factory.mktemp("registry")) as address:
        yield (
            address,
            *(images.derive("busybox", env={"STATE": state}) for state in ("good", "bad")),
        )


@pytest.fixture(name="lab")
def lab_fixture(served, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.toml").write_text('schema = 1\n[env]\nSTATE = "good"\n')
    made = Lab(*served)
    docker = shutil.which("docker")
    yield made
    # A push leaves a NAME@DIGEST on the image, which outlives the tag if that has moved.
    repository = made.name.rpartition(":")[0]
    form = "--format={{.Repository}}:{{.Tag}} {{.Repository}}@{{.Digest}}"
    names = [
        name
        for name in run(docker, "images", "--digests", form, repository).split()
        if "<none>" not in name
    ]
    subprocess.run([docker, "rmi", *names], capture_output=True)
    assert not run(docker, "images", "--quiet", repository)


def moving_the_tag(lab, monkeypatch, before):
    """Another build takes the tag once, just before the real client runs this verb."""
    docker = shutil.which("docker")
    Path("bin").mkdir()
    moves = (
        f'[ "$1" = {before} ] && mkdir {Path.cwd()}/moved 2>/dev/null && '
        f"{docker} tag {lab.bad} {lab.name}"
    )
    Path("bin/docker").write_text(f'#!/bin/sh\n{moves}\nexec {docker} "$@"\n')
    Path("bin/docker").chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path.cwd()}/bin:{os.environ['PATH']}")
