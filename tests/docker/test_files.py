"""`[files]` on each form of an image. apt has a directory that only its own user may enter."""

import pytest

from tests.support.apptainer import judge
from tests.support.images import run

MATRIX = """
    [files]
    "/app/config.yaml" = true
    "/tmp/*.key" = false
    "/root/.ssh/id_*" = false
    "/**/*.absent" = false
"""
FILES = {"/app/config.yaml": "", "/tmp/deploy.key": "", "/root/.ssh/id_rsa": ""}


@pytest.mark.integration
@pytest.mark.parametrize("user", ["", "nobody"])
@pytest.mark.parametrize("form", ["static", "exec", "archive", "container"])
def test_a_closed_directory_hides_nothing(images, tmp_path, form, user):
    target = images.derive("bookworm", FILES, user=user)
    if form == "archive":
        run("docker", "save", "--output", tmp_path / "image.tar", target)
        target = tmp_path / "image.tar"
    if form == "container":
        target = f"container://{images.start(target, 'sleep', '600')}"

    verdict = judge(target, tmp_path, MATRIX, tier="exec" if form == "exec" else "static")

    verdict.has("pass", "file", "/app/config.yaml")
    verdict.has("fail", "file", "/tmp/*.key", "/tmp/deploy.key")
    verdict.has("fail", "file", "/root/.ssh/id_*", "/root/.ssh/id_rsa")

    # envcheck does not become root in a container that is running.
    cannot_look = form == "container" and user == "nobody"
    verdict.has("unknown" if cannot_look else "pass", "file", "/**/*.absent")
