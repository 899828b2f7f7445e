"""Archives of whole images: Debian with a Python that runs, aarch64, and PyPI's CUDA torch."""

import hashlib
import sys
from dataclasses import replace

import pytest

from benchmarks.speed.timing import Command, once
from tests.support.archive_forms import HOSTS, in_every_form, plain_findings
from tests.support.archives import FORMS, Layout, blob_path, config, judge, tar, write
from tests.support.images import base_tar, cached, run
from tests.support.needs import need_tool
from tests.support.real_wheels import installed
from tests.support.roots import SITES

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    yield from in_every_form(tmp_path_factory.mktemp("forms"), ["./*"])


@pytest.mark.parametrize("form", FORMS)
def test_each_form_agrees_with_the_collector_inside_the_container(image, form):
    assert plain_findings(judge(image.forms[form], hosts=HOSTS)) == plain_findings(image.verdict)


def test_an_aarch64_image(tmp_path):
    def unpack(path):
        options = (
            "--quiet",
            "--variant=extract",
            "--architectures=arm64",
            "--include=python3-numpy",
        )
        run(need_tool("mmdebstrap"), *options, "--format=tar", "bookworm", path)

    base = cached("bookworm-arm64-numpy.tar", unpack).read_bytes()
    (tmp_path / "matrix.toml").write_text('schema = 1\nimports = ["numpy"]\n')
    # Nothing was configured, so the alternatives that lead to BLAS are missing until they are put
    # on the path.
    found = "LD_LIBRARY_PATH=/usr/lib/aarch64-linux-gnu/blas:/usr/lib/aarch64-linux-gnu/lapack"
    for env, status in (([], 1), ([found], 0)):
        layout = Layout()
        arm = layout.image([base], "zstd", architecture="arm64", Env=env)
        path = write(tmp_path / "a.tar", layout.holding(layout.index(layout.image([tar({})]), arm)))
        verdict = judge(path, platform="linux/arm64", matrix=[str(tmp_path / "matrix.toml")])
        assert (verdict.facts.system.machine, verdict.report.exit_status) == ("aarch64", status), (
            verdict
        )


def torch_layouts(folder):
    """Two OCI layouts of one image, by the compression of its layers."""
    site = folder / "site.tar"
    rename = f"--transform=flags=rh;s,^\\.,.{SITES['bookworm']},"
    run("tar", "-cf", site, "-C", installed("torch", "torchvision"), rename, ".")
    plain, packed = [base_tar("bookworm"), site], [folder / "base.zst", folder / "site.zst"]
    for source, target in zip(plain, packed, strict=True):
        run(need_tool("zstd"), "-1", "--quiet", source, "-o", target)
    described = {
        **config([]),
        "rootfs": {"type": "layers", "diff_ids": [_described(f)["digest"] for f in plain]},
    }
    for name, files in (("plain", plain), ("zstd", packed)):
        layout, layers = Layout(), list(map(_described, files))
        manifest = {
            "schemaVersion": 2,
            "config": layout.blob(described, "config.v1+json"),
            "layers": layers,
        }
        write(folder / name, layout.holding(layout.blob(manifest, "manifest.v1+json")), "folder")
        for file, layer in zip(files, layers, strict=True):
            run("cp", *["--link"] * (file.parent == folder), file, folder / name / blob_path(layer))
    return folder / "plain", folder / "zstd"


def _described(path):
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    kind = "application/vnd.oci.image.layer.v1.tar" + "+zstd" * (path.suffix == ".zst")
    return {
        "mediaType": kind,
        "digest": f"sha256:{digest.hexdigest()}",
        "size": path.stat().st_size,
    }


def test_what_is_kept_of_torch_gives_the_same_facts_within_the_memory_limit(tmp_path):
    plain, packed = torch_layouts(tmp_path)
    report = tmp_path / "report.json"
    command = [sys.executable, "-m", "envcheck", "validate", packed, "--strict", "--json", report]
    assert once(Command("validate", command)).cost.megabytes < 500
    facts = judge(plain).facts
    assert facts.device.libraries
    assert replace(judge(report).facts, asked=None, tier_limit="") == replace(facts, asked=None)
