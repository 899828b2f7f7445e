"""Choosing an image from an archive, and archives that are damaged, hostile or no image at all."""

import gzip
import json
import os
import random
import tarfile

import pytest
import zstandard

from envcheck.core.plan import Plan
from envcheck.errors import TargetError, UsageError
from envcheck.targets.archive import tar_index
from envcheck.targets.schemes import open_target
from tests.support.archives import (
    PACK,
    Layout,
    Link,
    blob_path,
    config,
    hard,
    judge,
    named,
    saved,
    tar,
    write,
)
from tests.support.command import envcheck

NOISE = random.Random(0).randbytes(30_000)
CONTAINERS = ["folder", *PACK]


def root(name="Lab"):
    return tar({"etc/os-release": f"PRETTY_NAME={name}\n", "data": NOISE})


def system(target, platform=None):
    return open_target(str(target), platform=platform).gather(Plan()).system.os


def refused(target, *words, platform=None):
    with pytest.raises(TargetError) as caught:
        system(target, platform)
    assert [word for word in words if word not in str(caught.value)] == [], caught.value
    assert "collector failed" not in str(caught.value)


def flipped(data, offset):
    return data[:offset] + bytes([data[offset] ^ 0x55]) + data[offset + 1 :]


@pytest.fixture
def platforms():
    """As BuildKit writes it: an index inside index.json, with an attestation."""
    layout = Layout()
    attestation = layout.image(
        [b"{}"], described={**config([b"{}"]), "os": "unknown", "architecture": "unknown"}
    )
    layout.arm, layout.amd = (
        layout.image([root(name)], "gzip", architecture=name) for name in ("arm64", "amd64")
    )
    layout.top = layout.index(attestation, layout.index(layout.arm), layout.amd)
    layout.holding(named(layout.top, "1"), named(layout.top, "latest"))
    return layout


@pytest.mark.parametrize("form", CONTAINERS)
def test_platforms(tmp_path, platforms, form):
    path = write(tmp_path / "a", platforms.files, form)
    assert [system(path, each) for each in (None, "linux/arm64", "linux/arm64/v8")] == [
        "amd64",
        "arm64",
        "arm64",
    ]
    assert judge(path).report.targets[0].digest == platforms.top["digest"]
    refused(path, "linux/ppc64le", "only for linux/arm64 and linux/amd64", platform="linux/ppc64le")


def test_an_index_may_list_platforms_that_were_not_saved(tmp_path, platforms):
    del platforms.files[blob_path(platforms.amd)]
    path = write(tmp_path / "a", platforms.files)
    assert system(path) == "arm64"
    refused(path, blob_path(platforms.amd), "missing", platform="linux/amd64")


def test_variants(tmp_path):
    layout = Layout()
    images = [layout.image([root(name)]) for name in ("v3", "plain")]
    images[0]["platform"]["variant"] = "v3"
    path = write(tmp_path / "a", layout.holding(layout.index(*images)))
    assert [system(path, each) for each in (None, "linux/amd64", "linux/amd64/v3")] == [
        "plain",
        "plain",
        "v3",
    ]


def test_several_images_are_chosen_by_name_or_id(tmp_path):
    layout = Layout()
    one, two = layout.image([root("one")]), layout.image([root("two")], architecture="arm64")
    path = write(
        tmp_path / "a.tar",
        layout.holding(named(one, "docker.io/library/a:latest"), named(two, "h:5/b:2")),
    )
    refused(path, "several images", "library/a:latest and h:5/b:2", "PATH:")
    assert [
        system(f"{path}:{name}") for name in ("a", "h:5/b:2", layout.config["digest"][7:19])
    ] == [
        "one",
        "two",
        "two",
    ]
    refused(f"{path}:c", "no image named c")
    refused(
        write(tmp_path / "b", layout.holding(one, layout.image([root("three")]))),
        "several images",
        "sha256:",
    )


@pytest.mark.parametrize("form", PACK)
def test_docker_save_links_a_layer_that_comes_twice(tmp_path, form):
    files = {**saved([root(), root("other"), root()]), "2/layer.tar": Link("../0/layer.tar")}
    assert system(write(tmp_path / "a", files, form)) == "Lab"


@pytest.mark.parametrize("complete", [True, False])
def test_docker_25_writes_both_styles(tmp_path, complete):
    layout = Layout()
    image = layout.image([root()])
    listed = {
        "Config": blob_path(layout.config),
        "RepoTags": None,
        "Layers": list(map(blob_path, layout.layers)),
    }
    image = (
        image
        if complete
        else layout.blob({"config": layout.config, "layers": None}, "manifest.v1+json")
    )
    verdict = judge(
        write(tmp_path / "a", {**layout.holding(image), "manifest.json": json.dumps([listed])})
    )
    assert (verdict.facts.system.os, verdict.report.targets[0].digest) == (
        "Lab",
        image["digest"] if complete else None,
    )


@pytest.mark.parametrize("pack", ["gzip", "zstd"])
def test_a_layer_may_have_several_frames_and_no_end_mark(tmp_path, pack):
    layer = root()[:1024]
    skippable = b"\x50\x2a\x4d\x18\1\0\0\0x" if pack == "zstd" else b""
    files = {
        **saved([layer, b""]),
        "0/layer.tar": PACK[pack](layer[:700]) + skippable + PACK[pack](layer[700:]),
    }
    assert system(write(tmp_path / "a", files)) == "Lab"


@pytest.mark.parametrize("form", CONTAINERS)
@pytest.mark.parametrize("pack", PACK)
@pytest.mark.parametrize("harm", ["flipped", "cut", "missing"])
@pytest.mark.parametrize("part", ["layer", "config", "manifest"])
def test_a_damaged_part_is_named(tmp_path, form, pack, harm, part):
    layout = Layout()
    manifest = layout.image([tar({"a": "1"}), root()], pack)
    path = blob_path(
        {"layer": layout.layers[1], "config": layout.config, "manifest": manifest}[part]
    )
    files = layout.holding(manifest)
    data = files.pop(path)
    files.update(
        {
            "flipped": {path: flipped(data, len(data) // 2)},
            "cut": {path: data[:-40]},
            "missing": {},
        }[harm]
    )
    words = {"cut": ["truncated"], "missing": ["missing"], "flipped": []}[harm]
    refused(write(tmp_path / "a", files, form), path, *words, *["layer 2 of 2"] * (part == "layer"))


@pytest.mark.parametrize("pack", PACK)
def test_a_layer_must_be_the_one_that_the_configuration_lists(tmp_path, pack):
    layout = Layout()
    files = layout.holding(layout.image([root()], pack, described=config([root("other")])))
    refused(write(tmp_path / "a", files), "layer 1 of 1", "digest is wrong")


@pytest.mark.parametrize("name", [f"{'0' * 64}.json", f"sha256:{'0' * 64}", "config.json"])
def test_the_name_of_an_old_style_configuration_is_no_digest(tmp_path, name):
    files = saved([root()])
    true_name = json.loads(files["manifest.json"])[0]["Config"]
    files[name] = files.pop(true_name)
    files["manifest.json"] = files["manifest.json"].replace(true_name, name)

    (target,) = judge(write(tmp_path / "a", files)).report.targets
    assert (target.facts.system.os, target.id) == (
        "Lab",
        f"sha256:{true_name.removesuffix('.json')}",
    )


@pytest.mark.parametrize("form", PACK)
def test_no_cut_or_flipped_byte_changes_the_answer_silently(tmp_path, form):
    whole, chance, path = PACK[form](tar(saved([root()]))), random.Random(2), tmp_path / "a"
    end = len(whole.rstrip(b"\0")) - 20
    for _ in range(25):
        path.write_bytes(whole[: chance.randrange(end)])
        refused(path)
        path.write_bytes(
            flipped(
                whole, chance.choice([chance.randrange(2048), chance.randrange(end - 2000, end)])
            )
        )
        verdict = judge(path)
        assert verdict.report.exit_status == 3 or verdict.facts.system.os == "Lab"
        assert "collector failed" not in repr(verdict)


@pytest.mark.parametrize("form", ["plain", "gzip"])
def test_a_cut_off_archive_exits_3_and_names_the_part(tmp_path, form):
    (tmp_path / "a.tar").write_bytes(PACK[form](tar(saved([root()])))[:20_000])
    done = envcheck("validate", tmp_path / "a.tar")
    assert done.returncode == 3
    assert [
        word for word in ("truncated", "0/layer.tar") if word not in done.stdout + done.stderr
    ] == []


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "empty"),
        (NOISE, "not an image"),
        (gzip.compress(b"text"), "not an image"),
        (tar({"notes.txt": "hello"}), "not an image"),
        (b"\xfd7zXZ\0" + NOISE, "xz"),
        (tar({"manifest.json": "{"}), "manifest.json: it is damaged"),
        (tar({"manifest.json": "[" * 100_000}), "manifest.json: it is damaged"),
        (tar({"manifest.json": '[{"Config": 1}]'}), "Config should be str"),
        (tar({"manifest.json": "[]"}), "contains no image"),
        (tar({"oci-layout": "{}"}), "contains no image"),
        (tar({"index.json": '{"manifests": [{"digest": "sha256:../../x"}]}'}), "not a SHA-256"),
        (tar(saved([tar({"a": hard("../../etc/passwd")})])), "hard link"),
        (tar(saved([tar({"a": Link("a"), "a/b": ""})])), "form a loop"),
        (tar(saved([tar({"a/" * 3000: ""})])), "longer than"),
        (tar(saved([tar({"a" * (2 << 20): ""})])), "headers of an entry"),
        (tar(saved([NOISE])), "layer 1 of 1"),
        (tar({**saved([root()]), "0/layer.tar": Link("layer.tar")}), "missing"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_sound_image(tmp_path, data, words):
    (tmp_path / "a").write_bytes(data)
    refused(tmp_path / "a", words)


def test_an_image_for_windows(tmp_path):
    layout = Layout()
    files = layout.holding(layout.image([root()], described={**config([root()]), "os": "windows"}))
    refused(write(tmp_path / "a", files), "for windows")


def test_a_device_is_no_archive():
    refused(os.devnull, "not a regular file")


@pytest.mark.parametrize("way", ["link", "path"])
def test_a_layout_does_not_lead_outside_itself(tmp_path, way):
    files = saved([root()])
    (tmp_path / "outside.tar").write_bytes(files.pop("0/layer.tar"))
    files["manifest.json"] = files["manifest.json"].replace(
        "0/layer", "../outside" if way == "path" else "link"
    )
    path = write(tmp_path / "a", files, "folder")
    (tmp_path / "a/link.tar").symlink_to(tmp_path / "outside.tar")
    refused(path, "missing")


def test_indexes_that_fan_out_are_refused(tmp_path):
    layout = Layout()
    top = layout.image([root()])
    for _ in range(6):
        top = layout.index(*[top] * 50)
    refused(write(tmp_path / "a", layout.holding(top)), "limit of 1000 manifests")


@pytest.mark.parametrize("whole", [False, True])
def test_a_bomb_is_refused_at_its_header(tmp_path, whole):
    member = tarfile.TarInfo("usr/zeros")
    member.size = 1 << 40
    bomb = zstandard.compress(member.tobuf() + bytes(1 << 20))
    (tmp_path / "a").write_bytes(bomb if whole else tar({**saved([b""]), "0/layer.tar": bomb}))
    refused(tmp_path / "a", "usr/zeros", "limit of 4 GiB", "ENVCHECK_EXPANSION_LIMIT")


@pytest.mark.parametrize(
    ("variable", "layer"),
    [
        ("ENVCHECK_EXPANSION_LIMIT", root() + bytes(3 << 20)),
        (
            "ENVCHECK_DISK_LIMIT",
            tar({"etc/os-release": "PRETTY_NAME=Lab", "a.py": "#" * (3 << 20)}),
        ),
    ],
    ids=["expansion", "disk"],
)
def test_the_limits_can_be_set(tmp_path, monkeypatch, variable, layer):
    layout = Layout()
    path = write(tmp_path / "a", layout.holding(layout.image([layer], "gzip")))
    monkeypatch.setenv(variable, "0.002")
    refused(path, variable, "layer 1 of 1")
    monkeypatch.setenv(variable, "0.004")
    assert system(path) == "Lab"
    monkeypatch.setenv(variable, "lots")
    with pytest.raises(UsageError, match=variable):
        system(path)


def test_data_takes_no_room_on_disk(tmp_path, monkeypatch):
    monkeypatch.setenv("ENVCHECK_DISK_LIMIT", "0.0001")
    layer = tar({"model.safetensors": bytes(5 << 20), "train.jsonl": "{}\n" * (1 << 20)})
    assert system(write(tmp_path / "a", saved([root(), layer]), "zstd")) == "Lab"


def test_too_many_files_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(tar_index, "MAX_MEMORY", 50_000)
    refused(
        write(tmp_path / "a", saved([tar({str(number): "" for number in range(400)})])),
        "too many files",
    )


@pytest.mark.parametrize(("limit", "count"), [("MAX_LAYER_ENTRIES", 1), ("MAX_ENTRIES", 3)])
def test_entries_are_counted_while_the_layers_are_decompressed(tmp_path, monkeypatch, limit, count):
    layout = Layout()
    parts = [
        tar({f"{part}-{number}": "" for number in range(120 // count)}) for part in range(count)
    ]
    path = write(tmp_path / "a", layout.holding(layout.image([root(), *parts], "gzip")))
    assert system(path) == "Lab"
    monkeypatch.setattr(f"envcheck.targets.archive.layers.{limit}", 100)
    refused(path, "too many files", "in a layer")
