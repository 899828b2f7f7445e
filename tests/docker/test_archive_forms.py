"""One root gives the same static findings in every form, and an archive's name their layer."""

import json
import os
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from envcheck.core.facts.target import Facts
from envcheck.core.filesystem import Unreadable
from envcheck.core.records import decode, encode
from envcheck.errors import TargetError
from envcheck.matrix import Matrix
from envcheck.rules.evaluation import evaluate
from envcheck.targets.archive import needed_bytes as needed
from envcheck.targets.schemes import open_target
from tests.support import archives, device, stacks
from tests.support.archive_forms import ENV, HOSTS, NCCL, in_every_form, piped, plain_findings
from tests.support.archives import FORMS, PACK, Layout, files_of, judge, tar, write
from tests.support.files import Files
from tests.support.images import run
from tests.support.registry import logged_in, registry
from tests.support.roots import SITES

# Enough of Debian to be read, though not to be run
SMALL = [
    "./lib",
    "./lib64",
    "./usr/lib64",
    "./usr/bin/python3",
    "./usr/bin/python3.11",
    "./usr/lib/python3.11/os.py",
]
SMALL += [
    "./usr/lib/python3.11/site.py",
    "./usr/lib/python3.11/encodings/*.py",
    "./etc/os-release",
    "./usr/lib/os-release",
    "./etc/ld.so.conf*",
    "./etc/passwd",
]
SMALL += [
    f"*/x86_64-linux-gnu/{name}.so.*" for name in ("ld-*", "libc", "libm", "libz", "libexpat")
]


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    yield from in_every_form(tmp_path_factory.mktemp("forms"), SMALL)


@pytest.fixture
def trimming(monkeypatch):
    """Treats the small libraries of the tests as large ones. Their names are short."""
    monkeypatch.setattr(needed, "LARGE_LIBRARY_SIZE", 1024)
    monkeypatch.setattr(needed, "LOOKAHEAD", 256)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.integration
def test_each_form_gives_the_findings_of_the_image(image, form, monkeypatch, trimming):
    monkeypatch.setenv("PATH", "")  # no engine
    verdict = judge(image.forms[form], hosts=HOSTS)
    assert plain_findings(verdict) == plain_findings(image.verdict)
    assert replace(verdict.facts, history=None, system=None) == replace(
        image.verdict.facts, history=None, system=None, image_source=""
    )
    verdict.has("fail", "library-shadowed", "libnccl.so.2", "3 of 4", "RUN conda install")


@pytest.mark.parametrize("form", ["folder", *PACK])
def test_so_does_the_root_as_a_folder_or_a_tar(image, form, tmp_path):
    target = image.root if form == "folder" else write(tmp_path / "root", {".": image.root}, form)

    # A root gets its variables from --env, which no line of a Dockerfile can repair.
    expected = [replace(found, repair=()) for found in plain_findings(image.verdict)]
    assert plain_findings(judge(target, env=ENV, hosts=HOSTS)) == expected


def test_a_finding_names_the_layer_and_the_instruction(image):
    verdict = judge(image.forms["docker"])
    found = verdict.only("fail", "library-shadowed", "libnccl.so.2")
    record = json.loads(run("docker", "inspect", image.tag))[0]
    instruction = "RUN conda install -c https://<hidden>@conda.example nccl=2.14.3"
    assert found.evidence[-2].endswith("/libtorch_cuda.so: RUN pip install torch==2.6.0")
    assert (found.evidence[-3], found.evidence[-1]) == (
        f"layer    3 of 4 ({record['RootFS']['Layers'][2][:19]}) added {NCCL}: {instruction}",
        "set by   step 3: ENV LD_LIBRARY_PATH=/opt/conda/lib",
    )
    assert verdict.report.targets[0].id == record["Id"]
    stored = json.dumps(encode(verdict.facts))
    assert "hunter2222" not in stored
    assert replace(found, target="") in evaluate(
        decode(Facts, json.loads(stored)), Matrix(), asked_tier="static"
    )


def test_an_engine_names_the_instruction_that_set_a_variable(image):
    image.verdict.has(
        "fail",
        "library-shadowed",
        "libnccl.so.2",
        "set by   step 3: ENV LD_LIBRARY_PATH=/opt/conda/lib",
    )


def test_a_variable_from_the_command_line_is_not_blamed_on_the_image(image):
    verdict = judge(image.forms["docker"], env={"LD_LIBRARY_PATH": "/opt/conda/lib"})
    assert (
        verdict.only("fail", "library-shadowed", "libnccl.so.2").evidence[-1].startswith("layer ")
    )
    judge(image.forms["docker"], env={"LD_LIBRARY_PATH": ""}).is_clean()


def test_a_deeper_tier_does_not_pass(image):
    options = {"env": {"LD_LIBRARY_PATH": ""}}
    judge(image.forms["docker"], tier=None, **options).has(
        "skip", "tier", "exec", "can only be read"
    )
    verdict = judge(image.forms["docker"], tier="exec", **options)
    assert verdict.only("unknown", "tier", "exec", "can only be read").blocks()
    with pytest.raises(TargetError, match="nothing can be run"):
        open_target(str(image.forms["docker"])).run(["true"])


def test_user_and_entrypoint_count(image, tmp_path):
    def closed(folder):
        shutil.copytree(image.root, folder, symlinks=True)
        (folder / "opt/conda").chmod(0o700)
        start = '#!/bin/sh\nexport LD_PRELOAD=/opt/x.so\nexec "$@"\n'
        return tar({".": folder, "start": start, "bin/sh": Path("/bin/sh").resolve()})

    layers, env = [closed(tmp_path / "root")], ["LD_LIBRARY_PATH=/opt/conda/lib"]

    def as_user(user):
        return judge(
            write(tmp_path / "a", archives.saved(layers, Env=env, User=user, Entrypoint=["/start"]))
        )

    as_user("").has("fail", "library-shadowed", "libnccl.so.2")
    other = as_user("4242")
    assert "library-shadowed" not in [found.rule for found in other.complaints]
    other.has("skip", "entrypoint-environment", "ENTRYPOINT", "LD_PRELOAD")
    assert as_user("ghost").report.exit_status == 3


def test_what_was_not_kept_is_unreadable_and_the_rest_is_true(image, tmp_path, trimming):
    library = image.root / SITES["bookworm"][1:] / "torch/lib/libtorch_cuda.so"
    weights = b"\0\1" * 100_000
    layout = Layout()
    layers = [tar({"weights.pt": weights, "text.py": "x = 1\n" * 9000, "lib.so": library})]
    with files_of(write(tmp_path / "a", layout.holding(layout.image(layers, "gzip")))) as tree:
        assert (tree.stat("/weights.pt").size, tree.text("/text.py")) == (
            len(weights),
            "x = 1\n" * 9000,
        )
        with pytest.raises(Unreadable, match="not kept"):
            tree.read("/weights.pt")
        original, holes = library.read_bytes(), 0
        for offset in range(0, len(original), 500):
            try:
                with tree.open("/lib.so") as blob:
                    assert blob.read(offset, 500) == original[offset : offset + 500]
            except Unreadable:
                holes += 500
        assert 35_000 < holes < 45_000  # the two kernels


@pytest.mark.parametrize("pack", ["plain", "gzip"])
def test_a_clobbered_library_that_was_not_kept_whole_is_unknown(image, tmp_path, trimming, pack):
    files = Files(tmp_path / "layer", SITES["bookworm"])
    for name in ("own-gpu", "own-cpu"):
        kernel = device.container(device.entry("sm_80", payload=name.encode() * 3000))
        stacks.wheel(
            files, name, "1.0", "own/libown.so", source=device.section(".nv_fatbin", kernel)
        )
    layout = Layout()
    layers = [tar({".": image.root}), tar({".": files.folder})]
    verdict = judge(write(tmp_path / "a", layout.holding(layout.image(layers, pack))))
    if pack == "plain":
        verdict.only(
            "warn", "package-clobbered", "own-cpu and own-gpu", "own-cpu 1.0 overwrote own-gpu 1.0"
        )
    else:
        verdict.has("warn", "package-clobbered", "own-cpu and own-gpu", "overwrote each other")
        verdict.has("unknown", "not-inspected", "files", "libown.so", "not kept")


@pytest.mark.parametrize("form", ["docker", "docker-then-gzip"])
def test_an_archive_may_come_through_a_pipe_and_be_opened_again(image, tmp_path, form):
    pipe = piped(tmp_path / "pipe", image.forms[form].read_bytes())
    for _ in range(2):
        assert plain_findings(judge(pipe, hosts=HOSTS)) == plain_findings(image.verdict)


@pytest.fixture(scope="module")
def pushed(image, tmp_path_factory):
    folder = tmp_path_factory.mktemp("registry")
    with registry(folder, login=True) as address:
        login, reference = logged_in(folder / "login", address), f"{address}/lab/train:1"
        copy = [
            "skopeo",
            "copy",
            "--dest-tls-verify=false",
            "--format=v2s2",
            f"--digestfile={folder}/digest",
        ]
        source = f"oci:{image.forms['layout-gzip']}:lab"
        run(*copy, f"--authfile={login}/config.json", source, f"docker://{reference}")
        yield SimpleNamespace(
            reference=reference, login=login, digest=(folder / "digest").read_text()
        )


@pytest.fixture
def no_engine(tmp_path, monkeypatch):
    for name in ("bin", "tmp"):
        (tmp_path / name).mkdir()
    for tool in ("skopeo", "rm"):
        (tmp_path / "bin" / tool).symlink_to(shutil.which(tool))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "tmp"))
    yield
    assert os.listdir(tmp_path / "tmp") == []


@pytest.mark.parametrize("by_digest", [False, True])
def test_skopeo_fetches_with_the_users_login(image, pushed, no_engine, monkeypatch, by_digest):
    monkeypatch.setenv("DOCKER_CONFIG", pushed.login)
    verdict = judge(pushed.reference + f"@{pushed.digest}" * by_digest, hosts=HOSTS)
    assert plain_findings(verdict) == plain_findings(image.verdict)
    assert verdict.report.targets[0].digest == pushed.digest
    verdict.has("fail", "library-shadowed", "libnccl.so.2", "3 of 4")


@pytest.mark.parametrize(
    ("tag", "words"), [("1", "authentication required"), ("2", "manifest unknown")]
)
def test_a_refusal_of_the_registry_is_passed_on(
    pushed, no_engine, monkeypatch, tmp_path, tag, words
):
    monkeypatch.setenv("DOCKER_CONFIG", pushed.login if tag == "2" else str(tmp_path))
    verdict = judge(pushed.reference[:-1] + tag)
    assert verdict.report.exit_status == 3
    assert words in verdict.complaints[0].message


def test_skopeo_stands_in_for_a_stopped_engine(pushed, monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_CONFIG", pushed.login)
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none.sock")
    judge(pushed.reference, tier=None).has("skip", "tier", "exec", "skopeo")
    with pytest.raises(TargetError, match="cannot be reached"):
        open_target(pushed.reference, engine="docker")


def test_the_engine_pulls_with_the_users_login(image, pushed, monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    assert judge(pushed.reference).report.exit_status == 3
    monkeypatch.setenv("DOCKER_CONFIG", pushed.login)
    try:
        target = open_target(pushed.reference)
    finally:
        subprocess.run(["docker", "rmi", pushed.reference], capture_output=True)
    assert target.digest == pushed.digest
    assert image.verdict.report.targets[0].digest is None


def test_an_archive_has_the_digest_of_its_manifest(image):
    layout = image.forms["layout-gzip"]
    expected = json.loads(run("skopeo", "inspect", f"oci:{layout}:lab"))["Digest"]
    assert judge(layout).report.targets[0].digest == expected
