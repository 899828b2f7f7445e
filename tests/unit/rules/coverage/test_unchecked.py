"""PASS is a claim: what was not checked, or was typed and had no effect, is `unknown`."""

import json

import pytest

from envcheck.cli.main import main
from envcheck.errors import TargetError
from envcheck.matrix import Matrix
from envcheck.rules.coverage.unused import report_unused_addresses
from envcheck.run.options import Options
from envcheck.run.pipeline import validate
from tests.support.unchecked import hollow as hollow


def test_a_hollow_root_says_so_and_fails_strict(hollow, capsys):
    assert main(["validate", hollow, "--tier=static"]) == 0
    assert "Nothing was checked" in capsys.readouterr().out
    assert main(["validate", hollow, "--tier=static", "--strict"]) == 1


def test_an_unchecked_host_is_unknown_in_every_report(hollow, tmp_path, capsys):
    reports = tmp_path / "reports"
    assert (
        main(["validate", hollow, "--tier=static", "--host=gpu=A100", f"--report-dir={reports}"])
        == 0
    )

    assert capsys.readouterr().out.partition("Hosts\n")[2].split()[:2] == ["gpu=A100", "UNKNOWN"]
    assert json.loads((reports / "report.json").read_text())["targets"][0]["hosts"] == {
        "gpu=A100": "unknown"
    }
    for pattern in ("*.md", "*.html", "*.xml"):
        (path,) = reports.glob(pattern)
        assert "No GPU code was checked against" in path.read_text()


@pytest.mark.parametrize(
    ("names", "subjects"), [(["w2"], []), (["w3"], ["job.addresses"]), (["w1", "w2", "w3"], [])]
)
def test_an_address_under_a_misspelt_name_is_unknown(names, subjects):
    matrix = Matrix(job={"addresses": dict.fromkeys(names, "10.0.0.2")})
    assert [found.subject for found in report_unused_addresses(matrix, ["w1", "w2"])] == subjects


def test_the_advice_of_a_targets_error_is_its_fix(monkeypatch):
    def refuse(*arguments):
        raise TargetError("The engine does not answer.\nStart it.")

    monkeypatch.setattr(Options, "open", refuse)
    (found,) = validate(["train:1"], Options(), Matrix(), lambda step: None).findings

    assert (found.rule, found.message, found.fix) == (
        "target-error",
        "The engine does not answer.",
        "Start it.",
    )
