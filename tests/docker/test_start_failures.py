"""An image's Python, its ENTRYPOINT or an engine that fails at start is never passed."""

import pytest

from tests.support.apptainer import judge
from tests.support.engines import wrap_docker
from tests.support.files import Files
from tests.support.images import base_image
from tests.support.start_failures import CODECS, CRASHES_ON_LOAD, DAMAGED

# As Python 2.7 does
PYTHON_2 = (
    '#!/bin/sh\n[ "$1" = -I ] && { echo "Unknown option: -I" >&2; exit 2; }\n'
    "echo envcheck-started\n"
)


def test_an_engine_that_starts_nothing_stops_the_run(tmp_path, monkeypatch):
    image = base_image("busybox")
    wrap_docker(
        tmp_path, monkeypatch, refuses={"run": "docker: Error response from daemon: no cgroups."}
    )
    assert (
        judge(image, tmp_path)
        .has("unknown", "tier", "exec", "no cgroups", "--tier static")
        .blocks()
    )
    judge(image, tmp_path, tier="static").has("skip", "tier", "exec")


@pytest.mark.integration
@pytest.mark.parametrize("tier", [None, "static"])
def test_an_image_whose_python_dies_fails_at_any_tier(images, tmp_path, tier):
    image = images.derive("bookworm", {CODECS: DAMAGED})
    judge(image, tmp_path, tier=tier).only("fail", "python-interpreter", "python", "damaged")


@pytest.mark.integration
@pytest.mark.parametrize("tier", [None, "static"])
def test_the_jobs_python_fails_although_another_runs_the_collector(images, tmp_path, tier):
    image = images.derive(
        "bookworm", {"/usr/local/bin/python3": "#!/bin/sh\necho damaged >&2; exit 1\n"}
    )
    judge(image, tmp_path, tier=tier).only("fail", "python-interpreter", "python", "damaged")


@pytest.mark.integration
def test_a_running_container_whose_python_dies_fails(images, tmp_path):
    name = images.start(images.derive("bookworm", {CODECS: DAMAGED}), "sleep", "1000")
    judge(f"container://{name}", tmp_path).only("fail", "python-interpreter", "python", "damaged")


@pytest.mark.integration
def test_a_python_that_only_the_entrypoint_selects_is_started_too(images, tmp_path):
    files = {
        "/entry.sh": '#!/bin/sh\nexport PATH=/opt/env/bin:$PATH\nexec "$@"\n',
        "/opt/env/bin/python": "#!/bin/sh\necho no encodings >&2; exit 1\n",
    }
    verdict = judge(images.derive("busybox", files, entrypoint=["/entry.sh"]), tmp_path)
    verdict.has("fail", "python-interpreter", "python", "/opt/env/bin/python", "no encodings")


@pytest.mark.integration
def test_an_old_python_is_no_crash(images, tmp_path):
    verdict = judge(images.derive("busybox", {"/usr/bin/python": PYTHON_2}), tmp_path)
    verdict.has("skip", "tier", "exec", "no Python 3.7 or later")
    assert verdict.report.exit_status == 0


@pytest.mark.integration
@pytest.mark.parametrize(
    ("line", "outcome", "rule", "subject"),
    [
        ("kill -SEGV $$", "fail", "entrypoint-environment", "ENTRYPOINT"),
        ("cd /workspace || exit 1", "unknown", "entrypoint-environment", "ENTRYPOINT"),
        ("export LD_PRELOAD=/opt/libcrash.so.1", "fail", "entrypoint-environment", "ENTRYPOINT"),
        ("export LD_LIBRARY_PATH=/opt/bad", "fail", "library-damaged", "libz.so.1"),
        ("export PYTHONHOME=/nowhere", "fail", "python-interpreter", "python"),
    ],
)
def test_an_entrypoint_under_which_no_job_starts(images, tmp_path, line, outcome, rule, subject):
    layer = Files(tmp_path / "layer", "/")
    layer.write("/entry.sh", f'#!/bin/sh\n{line}\nexec "$@"\n')
    layer.library("/opt/libcrash.so.1", source=CRASHES_ON_LOAD)
    layer.write("/opt/bad/libz.so.1")
    image = images.derive("bookworm", layer.folder, entrypoint=["/entry.sh"])
    judge(image, tmp_path).only(outcome, rule, subject)


@pytest.mark.integration
def test_a_preload_that_kills_python_and_the_entrypoint_gives_one_finding(images, tmp_path):
    layer = Files(tmp_path / "layer", "/")
    layer.library("/opt/libcrash.so.1", source=CRASHES_ON_LOAD)
    image = images.derive(
        "bookworm", layer.folder, entrypoint=["env"], env={"LD_PRELOAD": "/opt/libcrash.so.1"}
    )
    judge(image, tmp_path).only("fail", "python-interpreter", "python", "SIGSEGV")
