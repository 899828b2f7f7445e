"""Rules and components of other packages that are refused, or that misbehave."""

import sys

import pytest

import envcheck
from envcheck import Facts, Outcome, finding
from envcheck.cli.main import main
from envcheck.errors import UsageError
from envcheck.plugins import loading
from tests.support.images import run
from tests.support.plugins import DOC, command, plugin


@pytest.mark.parametrize(
    ("source", "entry", "cause"),
    [
        ("import absent", "site_plugin", "No module named 'absent' ("),
        ("print('hello'); raise SystemExit(0)", "site_plugin", "SystemExit"),
        ("", "site_plugin", "it has no @envcheck.rule"),
        ("def register(): pass", "site_plugin:register", "must name a module"),
        (
            f"@envcheck.rule('target-error')\ndef own(case): {DOC!r}",
            "site_plugin",
            'has the rule "target-error"',
        ),
        (
            "A = envcheck.component('pytorch', program='a')",
            "site_plugin",
            'envcheck already has the component "pytorch"',
        ),
    ],
)
def test_a_plugin_that_cannot_be_added_stops_the_run(
    source, entry, cause, tmp_path, monkeypatch, capsys
):
    """None of these changes a table, so they can run in this process."""
    monkeypatch.syspath_prepend(plugin(tmp_path, source, entry))
    monkeypatch.setattr(loading, "_load_once", loading._load_once.__wrapped__)
    status, (out, err) = main(["validate", str(tmp_path)]), capsys.readouterr()
    sys.modules.pop("site_plugin", None)
    assert (status, out) == (2, "")
    assert cause in " ".join(err.split())
    assert "uninstall site-plugin" in " ".join(err.split())


def as_rule(check):
    check.__doc__ = DOC
    return envcheck.rule("own")(check)


@pytest.mark.parametrize(
    "check",
    [
        lambda case: None,
        lambda case: sys.exit(0),
        lambda case: ["fine"],
        lambda case: finding("a", Outcome.PASS, "not yielded"),
        lambda case: [finding("a", "fine", "no such outcome")],
        lambda case: [finding(3, Outcome.PASS, "no subject")],
        lambda case: [finding("a", "fail", "spelt as text")],
    ],
)
def test_a_rule_that_misbehaves_never_passes(check):
    assert [found.blocks() for found in as_rule(check).on(Facts())] == [True]


def test_findings_of_one_subject_get_names_of_their_own():
    twice = as_rule(lambda case: [finding("a", Outcome.PASS, "", "one line")] * 2)
    assert [(found.subject, found.evidence) for found in twice.on(Facts())] == [
        ("a", ("one line",)),
        ("a (2)", ("one line",)),
    ]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: envcheck.rule("Own Rule"), "lower-case"),
        (lambda: envcheck.rule("own")(lambda case: []), "docstring"),
        (lambda: envcheck.component("a"), "exactly one"),
        (lambda: envcheck.component("a", library="liba.so.1"), "up to its"),
        (lambda: envcheck.component("a", library="liba", embedded="no group"), "one group"),
        (lambda: envcheck.component("a", library="liba", packages="("), "bad pattern"),
        (lambda: envcheck.component("a", library="liba", header="a.h"), "macros"),
    ],
)
def test_a_bad_declaration_says_what_is_wrong(make, cause):
    with pytest.raises(UsageError, match=cause):
        make()


def test_the_package_and_health_load_no_plugin(tmp_path):
    code = (
        "import sys; before = set(sys.modules); import envcheck; print(*set(sys.modules) - before)"
    )
    assert set(run(sys.executable, "-c", code).split()) == {"envcheck", "envcheck.release"}
    assert all(getattr(envcheck, name) for name in envcheck.__all__)
    (tmp_path / "m.toml").write_text('schema = 1\naccelerator = "none"\nrequire = { nccl = "*" }')
    assert (
        command(
            plugin(tmp_path, "raise SystemExit"), "health", "--matrix", tmp_path / "m.toml"
        ).returncode
        == 0
    )
