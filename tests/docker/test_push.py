"""The gate against a real registry."""

import json
from pathlib import Path

from envcheck.cli.main import main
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
