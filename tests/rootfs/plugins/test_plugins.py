"""Rules and components of other packages. A process loads its plugins once, so most runs here are new ones."""

import json
import os
import runpy
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import envcheck
from envcheck import Facts, Outcome, finding
from envcheck.cli.main import main
from envcheck.errors import UsageError
from envcheck.plugins import loading
from tests.support.images import run
from tests.support.roots import need_sandbox

EXAMPLE = Path(__file__).parent.parent / "examples" / "envcheck-plugin"
DOC = "Summary.\n\nCause: Some.\n\nFix: Some."


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    """A folder into which pip has installed the example."""
    folder = tmp_path_factory.mktemp("plugin")
    source = shutil.copytree(EXAMPLE, folder / "source")
    pip = (
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-index",
        "--no-build-isolation",
    )
    run(*pip, "--target", folder / "site", source)
    return folder / "site"


def command(site, *words, module="envcheck"):
    env = {**os.environ, "PYTHONPATH": str(site)}
    done = subprocess.run(
        [sys.executable, "-m", module, *map(str, words)], env=env, capture_output=True, text=True
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done


def checkpoint(root, folder, version):
    root.library(f"{folder}/libcheckpoint.so.3", text=f"checkpoint library {version}")


def test_a_component_reaches_the_collector_in_the_target_and_init(example, root, tmp_path):
    need_sandbox()
    checkpoint(root, "/opt/site/lib", "3.2.1")
    matrix, report = tmp_path / "m.toml", tmp_path / "report.json"
    started = command(example, "init", root.folder, "--tier=exec", "--json", report)
    assert (started.returncode, 'checkpoint = "3.2"' in started.stdout) == (0, True)
    (target,) = json.loads(report.read_text())["targets"]
    assert target["tier"] == "exec"
    assert (
        target["facts"]["components"]["checkpoint"]["installations"][0]["evidence"][0]
        == "embedded string"
    )

    checkpoint(root, "/usr/lib", "3.0.0")
    matrix.write_text(
        f'{started.stdout}\n[[waive]]\nrule = "checkpoint-location"\nreason = "for now"\n'
    )
    judged = command(example, "validate", root.folder, "--matrix", matrix)
    assert judged.returncode == 1
    for text in (
        "FAIL component-version  checkpoint",
        "WAIVED checkpoint-location",
        "Checkpoint library  3.0.0",
    ):
        assert text in judged.stdout
    assert "checkpoint  3.2.1 -> 3.0.0" in command(example, "diff", report, root.folder).stdout


def test_explain_and_health_know_the_plugin(example, tmp_path):
    assert (
        "From the plugin envcheck-example-plugin"
        in command(example, "explain", "checkpoint-location").stdout
    )
    (tmp_path / "m.toml").write_text(
        'schema = 1\naccelerator = "none"\nrequire = { checkpoint = "3" }'
    )
    assert command(example, "health", "--matrix", tmp_path / "m.toml").returncode == 0


def test_a_component_reaches_the_workers_of_xdist(example, root, tmp_path):
    checkpoint(root, "/opt/site/lib", "3.2.1")
    marked = '@pytest.mark.envcheck_requires(checkpoint="{0}")\ndef test_{0}(): pass\n'
    (tmp_path / "test_own.py").write_text("import pytest\n" + marked.format(3) + marked.format(4))
    own = (
        "-c",
        os.devnull,
        "--rootdir",
        tmp_path,
        "--confcutdir",
        tmp_path,
        "-p",
        "no:cacheprovider",
        "-n1",
        "-k",
        "test_own",
        tmp_path / "test_own.py",
    )
    assert (
        "1 passed, 1 skipped"
        in command(example, *own, "--envcheck", root.folder, module="pytest").stdout
    )


def test_a_plugins_own_tests_need_no_installation(root):
    rule = runpy.run_path(str(EXAMPLE / "envcheck_example.py"))["checkpoint_location"]
    assert [(f.rule, f.outcome) for f in rule.on(root.judge().facts)] == [
        ("checkpoint-location", Outcome.UNKNOWN)
    ]


def plugin(folder, source, entry="site_plugin"):
    info = folder / "site_plugin-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: site-plugin\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[envcheck.plugins]\nsite = {entry}\n")
    (folder / "site_plugin.py").write_text(f"import envcheck\n{textwrap.dedent(source)}")
    return folder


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


def test_programs_and_distributions_are_found_and_a_rule_that_raises_fails_the_run(root, tmp_path):
    source = f"""
        A = envcheck.component("shell", program="dash", packages="dash")
        B = envcheck.component("ours", distribution="Our_Package")
        @envcheck.rule("own")
        def own(case):
            {DOC!r}
            yield 1 / 0
    """
    root.package("our_package", "1.4")
    (tmp_path / "m.toml").write_text('schema = 1\nrequire = { shell = "0.5", ours = "1.4" }')
    report = tmp_path / "report.json"
    done = command(
        plugin(tmp_path, source),
        "validate",
        root.folder,
        "--matrix",
        tmp_path / "m.toml",
        "--json",
        report,
    )
    (found,) = [
        f
        for f in json.loads(report.read_text())["findings"]
        if f["outcome"] not in ("pass", "skip")
    ]
    assert (done.returncode, found["outcome"], found["fix"]) == (
        1,
        "unknown",
        "Fix or uninstall site-plugin.",
    )
    assert "ZeroDivisionError: division by zero" in found["message"]
    assert "site_plugin.py:" in found["message"]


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
