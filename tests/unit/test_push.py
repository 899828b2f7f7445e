"""The gate against a real registry, and the GitHub Action's shell."""

import json
import sys
from pathlib import Path

import pytest

from envcheck.cli.main import main
from envcheck.errors import UsageError
from envcheck.push import _has_sent_layers, _own_tag, find_image
from tests.support import actions
from tests.support.gate import (
    id_of,
    lab_fixture,  # noqa: F401 (fixtures)
    moving_the_tag,
    served_fixture,  # noqa: F401 (fixtures)
)
from tests.support.images import run
from tests.support.needs import need_tool


def test_a_good_image_arrives_and_an_absent_one_is_not_pulled(lab, capsys):
    run("docker", "tag", lab.good, lab.name)
    assert lab.push(lab.name, "--digest-file=digest", "--json=r.json") == 0
    image, digest = lab.arrived()
    assert image == id_of(lab.good)
    assert Path("digest").read_text() == f"{lab.address}/{lab.repository}@{digest}\n"
    assert capsys.readouterr().out.endswith(f"PUSHED  {Path('digest').read_text()}")
    report = json.loads(Path("r.json").read_text())
    assert (report["targets"][0]["id"], {found["target"] for found in report["findings"]}) == (
        image,
        {lab.name},
    )

    run("docker", "rmi", lab.name)
    assert lab.push(lab.name, "--digest-file=digest") == 3
    assert "Build or load it first" in capsys.readouterr().err
    assert not run("docker", "images", "--quiet", lab.name)
    assert not Path("digest").exists()


def test_nothing_is_pushed_on_any_other_result(lab, capsys):
    run("docker", "tag", lab.bad, lab.name)
    assert lab.push() == 1
    assert f"NOT PUSHED  {lab.name}" in capsys.readouterr().out
    Path("test_gate.py").write_text("def test_gate():\n    assert False\n")
    assert main(["push", lab.good, "--to", lab.name, "--tier=static", "--", "test_gate.py"]) == 1
    Path("test_none.py").write_text("def tset_gate():\n    assert False\n")
    assert main(["push", lab.good, "--to", lab.name, "--tier=static", "--", "test_none.py"]) == 1
    assert "none of them ran" in capsys.readouterr().out
    assert lab.push(lab.good, "--to", lab.name, "--platform=linux/s390x") == 3
    assert "leave --platform out" in capsys.readouterr().err
    assert lab.push(lab.good, "--to", lab.name, "--html=/dev/full") == 2
    assert lab.push(id_of(lab.good)) == lab.push(id_of(lab.good)[7:19]) == 2
    assert lab.push("container://x") == lab.push(lab.good, "--to", f"me:hunter2@{lab.name}") == 2
    assert "hunter2" not in capsys.readouterr().err
    assert lab.arrived() is None


def test_the_checked_image_goes_out_although_the_tag_moves(lab, monkeypatch):
    run("docker", "tag", lab.good, lab.name)
    moving_the_tag(lab, monkeypatch, before="create")
    assert lab.push() == 0
    assert (lab.arrived()[0], id_of(lab.name)) == (id_of(lab.good), id_of(lab.bad))


def test_skopeo_pushes_the_id_whatever_the_name_means(lab, monkeypatch):
    need_tool("skopeo")
    run("docker", "tag", lab.good, lab.name)
    moving_the_tag(lab, monkeypatch, before="save")
    assert lab.push(lab.name, "--skopeo", "--digest-file=digest") == 0
    assert lab.arrived() == (id_of(lab.good), Path("digest").read_text().strip().partition("@")[2])
    assert id_of(lab.name) == id_of(lab.bad)


@pytest.mark.parametrize(
    ("output", "is_sent"),
    [
        ("The push refers to repository [r.test/train]\n", False),
        (
            "0123456789ab: Preparing\nba9876543210: Preparing\n0123456789ab: Layer already exists\n",
            False,
        ),
        (
            "0123456789ab: Preparing\nba9876543210: Waiting\n0123456789ab: Pushed\nba9876543210: Mounted from a\n",
            True,
        ),
    ],
)
def test_a_push_can_be_stopped_only_before_its_layers_are_sent(output, is_sent):
    assert _has_sent_layers(output) == is_sent


MANIFEST = "sha256:" + "e6" * 32


class ContainerdStore:
    """Answers as Docker 28 does for an index. tests/integration/test_real_image_store.py has the real one."""

    name = program = "docker"

    def __init__(self, *platforms):
        self.platforms = [
            dict(zip(("os", "architecture"), each.split("/"), strict=True)) for each in platforms
        ]

    def inspect(self, kind, name, *options):
        descriptor = {"mediaType": "application/vnd.oci.image.index.v1+json"}
        return {
            "Id": "sha256:" + "1d" * 32,
            "Architecture": "amd64",
            "RepoTags": [name],
            "Descriptor": descriptor,
        }

    def get(self, path):
        images = [
            {"ID": MANIFEST, "Kind": "image", "ImageData": {"Platform": each}}
            for each in self.platforms
        ]
        return {"Manifests": [*images, {"ID": "sha256:" + "a7" * 32, "Kind": "attestation"}]}


@pytest.mark.parametrize(
    ("platforms", "options"),
    [
        (["linux/amd64"], []),
        (["linux/amd64", "linux/arm64"], ["--platform=linux/amd64"]),
        ([], ["--platform=linux/amd64"]),
    ],
    ids=["one", "two", "not told"],
)
def test_an_index_goes_out_whole_only_if_it_has_no_other_platform(platforms, options):
    image = find_image(ContainerdStore(*platforms), "r.test/train:1", None, None)
    assert image.platform_options == options


@pytest.mark.parametrize(
    ("typed", "tags", "destination"),
    [
        ("train", ["r.test/train:latest", "train:latest"], "train:latest"),
        ("docker.io/library/train:1", ["train:1"], "docker.io/library/train:1"),
        ("r.test:5000/train", ["r.test:5000/train:latest"], "r.test:5000/train:latest"),
        ("train:1", ["localhost/train:1"], "localhost/train:1"),
        ("train:1", ["r.test/prod/train:1", "localhost/train:1"], None),
        ("0123456789ab", ["train:1"], None),
    ],
)
def test_the_destination_is_never_guessed(typed, tags, destination):
    if destination:
        assert _own_tag(typed, tags) == destination
    else:
        with pytest.raises(UsageError, match="--to"):
            _own_tag(typed, tags)


def test_the_actions_inputs_never_reach_a_shell(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert not any("${{" in step["run"] for step in actions.ACTION["runs"]["steps"])
    odd = "$(touch ran) `touch ran`; \"' *"
    echo = Path("echo")
    echo.write_text(
        f"#!{sys.executable}\nimport json, sys\njson.dump(sys.argv[1:], open('words', 'w'))\nsys.exit(3)\n"
    )
    echo.chmod(0o755)
    done = actions.check_step(
        echo.resolve(), target=f"{odd}\nb", matrix=odd, hosts=f"{odd}\nc\n", args=odd, strict="true"
    )
    options = [
        "--strict",
        "--report-dir=envcheck-reports",
        f"--matrix={odd}",
        f"--host={odd}",
        "--host=c",
        odd,
    ]
    assert json.loads(Path("words").read_text()) == ["validate", odd, "b", *options]
    assert (done.status, done.outputs["verdict"], Path("ran").exists()) == (3, "error", False)
    assert "status 3" in done.summary
    for inputs in (
        {"target": " \n"},
        {"target": "--help"},
        {"target": "a", "push": "yes"},
        {"target": "a", "strict": ""},
    ):
        assert actions.check_step(echo.resolve(), **inputs).status == 2
