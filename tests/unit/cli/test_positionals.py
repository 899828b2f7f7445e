"""Targets, and the tests that stand among them."""

import pytest

from envcheck.cli.positionals import split_targets_and_tests
from envcheck.errors import UsageError


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("conftest.py", "t/unit/test_a.py", "node/test_a.py", "root/usr/test_a.py"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "root_test.py/etc").mkdir(parents=True)


@pytest.mark.parametrize("word", ["t", "t/unit", "t/unit/test_a.py::test_a[a/b]", "."])
def test_tests_stand_beside_a_target(word):
    assert split_targets_and_tests(["train:1.4", word]) == (["train:1.4"], [word])


@pytest.mark.parametrize(
    "word", ["", "node", "root", "root_test.py", "web.py", "docker://me/test_a.py"]
)
def test_a_target_or_an_unset_variable_is_not_taken_for_tests(word):
    assert split_targets_and_tests([word]) == ([word], [])


@pytest.mark.parametrize("word", ["t/test_typo.py", "t/typo_test.py::test_a"])
def test_a_mistyped_test_file_is_not_pulled_as_an_image(word):
    with pytest.raises(UsageError, match="there is no test file t/"):
        split_targets_and_tests(["train:1.4", word])


def test_this_machine_does_not_stand_in_for_an_image_named_as_a_directory():
    assert split_targets_and_tests([]) == (["node"], [])

    with pytest.raises(UsageError, match="no target is named"):
        split_targets_and_tests(["t"])
