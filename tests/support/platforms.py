"""Images of several platforms."""

import pytest

from tests.support.archives import Layout, config, judge, named, tar, write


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
