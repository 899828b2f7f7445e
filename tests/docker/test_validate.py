"""The command on real Docker images, with NVIDIA's real NCCL."""

import json
import xml.etree.ElementTree as ElementTree
import zipfile

import pytest

from tests.support import stacks
from tests.support.command import envcheck
from tests.support.files import Files
from tests.support.images import cached, wheel
from tests.support.roots import SITES

OLD = "/opt/legacy/lib/libnccl.so.2"


def unpacked(requirement):
    def unpack(folder):
        with zipfile.ZipFile(wheel(requirement)) as archive:
            archive.extractall(folder)

    return cached(f"unpacked-{requirement}", unpack)


@pytest.mark.parametrize("base", ["py37", "trixie"])
@pytest.mark.integration
def test_a_real_nccl_wheel_hidden_by_an_older_real_nccl(images, tmp_path, base):
    files = Files(tmp_path / "files", SITES[base])
    stacks.needing(
        files, {"libnccl.so.2": ["ncclCommRegister"]}, runpath="$ORIGIN/../nvidia/nccl/lib"
    )
    layer = {
        files.inside("trainer"): files.at("trainer"),
        OLD: unpacked("nvidia-nccl-cu11==2.14.3") / stacks.NCCL_WHEEL,
    }
    layer |= {
        files.inside(part.name): part for part in unpacked("nvidia-nccl-cu12==2.21.5").iterdir()
    }
    repaired = images.derive(base, layer)
    broken = images.derive(repaired, env={"LD_LIBRARY_PATH": "/opt/legacy/lib"})

    done = envcheck("validate", broken, "--report-dir", tmp_path)
    assert done.returncode == 1, done
    report = json.loads((tmp_path / "report.json").read_text())
    (failure,) = [found for found in report["findings"] if found["outcome"] not in ("pass", "skip")]
    assert (failure["rule"], failure["subject"], failure["target"]) == (
        "library-shadowed",
        "libnccl.so.2",
        broken,
    )
    (junit,) = ElementTree.parse(tmp_path / "junit.xml").iter("failure")
    for text in (done.stdout, junit.text, json.dumps(failure)):
        for word in (
            OLD,
            files.inside(stacks.NCCL_WHEEL),
            "2.14.3",
            "2.21.5",
            "LD_LIBRARY_PATH",
            "ncclCommRegister",
        ):
            assert word in text
    assert envcheck("validate", broken, "--tier", "static").returncode == 1

    done = envcheck("validate", repaired, "--strict", "--json", tmp_path / "report.json")
    assert done.returncode == 0, done
    (target,) = json.loads((tmp_path / "report.json").read_text())["targets"]
    (loaded,) = [
        copy for copy in target["facts"]["components"]["nccl"]["installations"] if copy["loaded_by"]
    ]
    assert (loaded["version"], loaded["evidence"][0]) == ("2.21.5", "API call ncclGetVersion")
    assert (target["tier"], target["id"][:7]) == ("exec", "sha256:")
    assert target["facts"]["python"]["version"].startswith("3.7." if base == "py37" else "3.13.")


@pytest.mark.integration
def test_a_library_that_the_images_user_may_not_read(images, tmp_path):
    files = Files(tmp_path / "files", SITES["bookworm"])
    stacks.nccl(files, "/opt/nccl/libnccl.so.2", "2.21.5")
    stacks.needing(files, {"libnccl.so.2": []}, runpath="/opt/nccl")
    files.at("/opt/nccl").chmod(0o700)
    as_root = images.derive("bookworm", files.folder)
    assert envcheck("validate", as_root).returncode == 0
    done = envcheck("validate", images.derive(as_root, user="nobody"))
    assert done.returncode == 1
    assert "chmod -R a+rX /opt/nccl\n" in done.stdout
    assert "not-inspected" not in done.stdout


@pytest.mark.integration
def test_a_framework_that_the_images_user_may_not_read(images, tmp_path):
    files = Files(tmp_path / "files", SITES["bookworm"])
    stacks.torch(files)
    files.at("torch").chmod(0o700)
    done = envcheck("validate", images.derive("bookworm", files.folder, user="1234"))
    assert done.returncode == 1
    assert "PermissionError" in done.stdout


@pytest.mark.integration
def test_the_working_directory_and_the_entrypoint_say_what_the_job_is(images, tmp_path):
    files = Files(tmp_path / "files", "/app")
    stacks.needing(files, {"libcudart.so.12": []})
    assert envcheck("validate", images.derive("bookworm", files.folder)).returncode == 0
    assert (
        "import trainer fails"
        in envcheck("validate", images.derive("bookworm", files.folder, workdir="/app")).stdout
    )
    done = envcheck(
        "validate", images.derive("bookworm", entrypoint=["/opt/venv/bin/python", "train.py"])
    )
    assert done.returncode == 1
    assert "/opt/venv/bin/python does not exist" in done.stdout
