"""A second `--matrix` is merged with the first, as `extends` would merge them."""

import json
import sys
import zipfile
from dataclasses import replace

import pytest

from envcheck.cli.main import main
from envcheck.matrix import load

BOTH = ("--matrix", "first.toml", "--matrix", "second.toml")


@pytest.fixture(autouse=True)
def matrices(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {
        "base": 'require = { cuda = "11" }',
        "first": (
            'extends = "base.toml"\nrequire = { cuda = "12" }\nimports = ["absent"]\n'
            'fabric = "roce"'
        ),
        "second": 'extends = "base.toml"\naccelerator = "none"\nfabric = "efa"',
        "both": 'extends = ["first.toml", "second.toml"]',
    }
    for name, text in files.items():
        (tmp_path / f"{name}.toml").write_text(f"schema = 1\n{text}\n")


def test_they_merge_as_extends_does():
    merged = load("first.toml", "second.toml")

    assert replace(merged, name="both.toml") == load("both.toml")
    assert (merged.require["cuda"].text, merged.imports, merged.fabric) == (
        "12",
        ("absent",),
        "efa",
    )


def test_init_extends_all_and_fails_by_the_first(tmp_path, capsys):
    (tmp_path / "root/usr/bin").mkdir(parents=True)
    (tmp_path / "root/etc").mkdir()

    assert main(["init", "./root", "--tier=static", *BOTH]) == 1
    assert 'extends = ["first.toml", "second.toml"]' in capsys.readouterr().out


def test_a_bundle_holds_both():
    assert main(["bundle", *BOTH, "-o", "b.pyz"]) == 0

    with zipfile.ZipFile("b.pyz") as bundle:
        expected = json.loads(bundle.read("matrix.json"))["matrix"]
    assert (expected["cuda"], expected["accelerator"]) == ([12], "none")


def test_health_reads_the_first_too(pytester):
    result = pytester.run(
        sys.executable, "-m", "envcheck", "health", "--matrix=missing.toml", "--matrix=cuda-12"
    )

    assert result.ret == 1
    assert "missing.toml" in result.stdout.str()


def test_the_pytest_plugin_reads_the_first_too(pytester):
    result = pytester.runpytest(
        "--envcheck=node", "--envcheck-matrix=missing.toml", "--envcheck-matrix=cuda-12"
    )

    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert "missing.toml" in result.stderr.str()
