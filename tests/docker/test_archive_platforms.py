"""The platforms of an image in skopeo's dir: layout and in a registry."""

import pytest

from tests.support.archives import judge
from tests.support.images import run
from tests.support.needs import need_tool
from tests.support.platforms import error, seen
from tests.support.platforms import three_platforms as three_platforms
from tests.support.registry import registry


@pytest.mark.parametrize(
    ("option", "others"), [("--all", ("linux/amd64", "linux/amd64/v3")), ("--format=v2s2", ())]
)
def test_the_dir_layout_of_skopeo_is_read(three_platforms, tmp_path, option, others):
    copy = (
        need_tool("skopeo"),
        "--override-arch=arm64",
        "copy",
        option,
        f"--digestfile={tmp_path}/digest",
    )
    run(*copy, f"oci:{three_platforms}:1", f"dir:{tmp_path}/copy")

    (target,) = judge(tmp_path / "copy", platform="linux/arm64").report.targets
    assert (target.facts.system.os, target.facts.other_platforms) == ("arm64", others)
    assert target.digest == (tmp_path / "digest").read_text()


def test_a_copy_from_a_registry_knows_the_other_platforms(three_platforms, tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    for tool in ("skopeo", "rm"):
        (tmp_path / "bin" / tool).symlink_to(need_tool(tool))

    with registry(tmp_path / "registry") as address:
        reference = f"{address}/lab:1"
        run(
            "skopeo",
            "copy",
            "--all",
            "--dest-tls-verify=false",
            f"oci:{three_platforms}:1",
            f"docker://{reference}",
        )
        monkeypatch.setenv("PATH", str(tmp_path / "bin"))

        assert seen(reference, "linux/amd64/v3") == ("amd64v3", ("linux/amd64", "linux/arm64"))
        assert "no image for linux/amd64/v2" in error(reference, "linux/amd64/v2")
        assert (
            "need an engine"
            in judge(reference, engine_options=["--gpus=all"]).report.targets[0].error
        )
