"""A bad matrix, and `envcheck explain`."""

import pytest

from envcheck.cli.main import main
from envcheck.rules.builtin import RULES
from tests.support.fleet import STORED


@pytest.mark.parametrize(
    ("matrix", "words"),
    [
        ("schema = 1\nimport = []", ("import", '"imports"')),
        ('schema = 1\n[require]\nncl = "2"', ("require.ncl", '"nccl"')),
        ("schema = 1\n[require]\npython = 3.10", ("require.python", '"3.10"')),
        ('schema = 1\n[require]\ncuda = "=>12"', ("require.cuda", ">=12")),
        ('schema = 1\nextends = "m.toml"', ("extends",)),
        ('schema = 1\n[[waive]]\nrule = "library-shadow"\nreason = "x"', ("library-shadowed",)),
    ],
)
def test_a_bad_matrix_exits_2_and_leaves_no_earlier_verdict(tmp_path, capsys, matrix, words):
    (tmp_path / "m.toml").write_text(matrix)
    (tmp_path / "r.json").write_bytes(STORED.read_bytes())
    assert (
        main(["validate", "--matrix", str(tmp_path / "m.toml"), "--json", str(tmp_path / "r.json")])
        == 2
    )
    said = capsys.readouterr().err
    assert [word for word in ("m.toml", *words) if word not in said] == []
    assert not (tmp_path / "r.json").exists()


def test_explain(capsys):
    assert main(["explain"]) == 0
    assert set(RULES) <= set(capsys.readouterr().out.split())
    for name in RULES:
        assert main(["explain", name]) == 0
        said = capsys.readouterr().out
        assert "\nCause: " in said
        assert "\nFix: " in said
    assert main(["explain", "library-shadow"]) == 2
    assert "library-shadowed" in capsys.readouterr().err
