"""The platforms of an image in an archive, in skopeo's dir: layout and in a registry."""

import pytest

from envcheck.cli.main import main
from tests.support.archives import Layout, config, judge, named, saved, tar, write
from tests.support.images import run
from tests.support.needs import need_tool
from tests.support.registry import registry


def root(name):
    return tar({"etc/os-release": f"PRETTY_NAME={name}\n"})


def image_for(layout, architecture, variant=None):
    image = layout.image([root(architecture + (variant or ""))], "gzip", architecture=architecture)
    if variant:
        image["platform"]["variant"] = variant
    return image


def seen(target, platform=None):
    facts = judge(target, platform=platform).facts
    return facts.system.os, facts.other_platforms


def error(target, platform):
    report = judge(target, platform=platform).report
    assert report.exit_status == 3
    return report.targets[0].error


@pytest.fixture(scope="module")
def three_platforms(tmp_path_factory):
    layout = Layout()
    attestation = layout.image(
        [b"{}"], described={**config([b"{}"]), "os": "unknown", "architecture": "unknown"}
    )
    images = [
        image_for(layout, "amd64"),
        image_for(layout, "amd64", "v3"),
        image_for(layout, "arm64"),
    ]
    files = layout.holding(named(layout.index(*images, attestation), "1"))
    return write(tmp_path_factory.mktemp("layout") / "oci", files, "folder")


def test_other_platforms_are_named_under_not_checked(three_platforms, capsys):
    assert main(["validate", three_platforms, "--platform=linux/amd64"]) == 0
    not_checked = capsys.readouterr().out.partition("Not checked")[2]
    assert "also built for linux/amd64/v3 and linux/arm64." in not_checked


def test_an_image_of_one_platform_has_no_such_finding(tmp_path):
    findings = judge(write(tmp_path / "a", saved([root("one")]))).report.findings
    assert "other-platforms" not in {found.rule for found in findings}


def test_another_image_in_the_archive_is_no_platform_of_this_one(tmp_path):
    layout = Layout()
    files = layout.holding(
        named(image_for(layout, "amd64"), "a"), named(image_for(layout, "arm64"), "b")
    )
    assert seen(write(tmp_path / "a.tar", files) + ":a") == ("amd64", ())


def test_a_platform_that_the_index_lists_and_the_archive_lacks_is_named(tmp_path):
    layout = Layout()
    files = layout.holding(layout.index(image_for(layout, "amd64"), image_for(Layout(), "ppc64le")))
    assert seen(write(tmp_path / "a", files)) == ("amd64", ("linux/ppc64le",))


def test_an_archive_of_another_platform_or_variant_is_an_error(tmp_path):
    path = write(tmp_path / "a", saved([root("one")]))
    assert seen(path, "linux/amd64/v1") == ("one", ())
    assert "no image for linux/arm64, only for linux/amd64" in error(path, "linux/arm64")
    assert "no image for linux/amd64/v3, only for linux/amd64" in error(path, "linux/amd64/v3")


def test_a_tar_of_a_root_has_one_platform(tmp_path):
    path = write(tmp_path / "a", {"etc/os-release": "PRETTY_NAME=root\n"})
    assert seen(path, "linux/amd64") == ("root", ())
    assert "--platform linux/arm64 cannot apply: it is linux/amd64" in error(path, "linux/arm64")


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
