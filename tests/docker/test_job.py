"""Wrappers that are really run, and the users that they become."""

import pytest

from tests.support.apptainer import judge


@pytest.mark.parametrize(
    ("line", "outcome"),
    [
        ("$(echo no)-such-tool", "fail"),
        pytest.param("echo > /etc/$(echo a)", "fail", marks=pytest.mark.integration),
        pytest.param("$(echo nvidia)-smi", "unknown", marks=pytest.mark.integration),
    ],
)
def test_a_wrapper_that_lacks_a_program_or_a_permission(images, tmp_path, line, outcome):
    files = {"/entry.sh": f'#!/bin/sh\nset -e\n{line}\nexec "$@"\n'}
    image = images.derive("bookworm", files, user="nobody", entrypoint=["/entry.sh"])
    judge(image, tmp_path).only(outcome, "entrypoint-environment", "ENTRYPOINT")


def test_the_user_that_a_wrapper_becomes_must_read_the_imports(images, tmp_path):
    closed = tmp_path / "closed"
    closed.mkdir(mode=0o700)
    (closed / "m.py").touch()

    files = {"/opt/closed": closed}
    switch = ["setpriv", "--reuid=1000", "--regid=1000", "--clear-groups"]
    image = images.derive("bookworm", files, env={"PYTHONPATH": "/opt/closed"}, entrypoint=switch)
    judge(image, tmp_path, 'imports = ["m"]').only("fail", "job-start", "/opt/closed", "1000")


@pytest.mark.integration
def test_code_under_a_volume_is_not_missing(images, tmp_path):
    settings = {"files": {"/app/setup.py": ""}, "cmd": ["python3", "/app/train.py"]}
    judge(images.derive("bookworm", **settings), tmp_path).only(
        "fail", "job-start", "/app/train.py"
    )

    image = images.derive("bookworm", **settings, config={"Volumes": {"/app": {}}})
    judge(image, tmp_path).is_clean()
