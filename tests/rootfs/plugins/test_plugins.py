"""Rules and components of other packages.

A process loads its plugins once, so most runs here are new ones.
"""

import json
import os
import runpy
import shutil
import sys

import pytest

from envcheck import Outcome
from tests.support.images import run
from tests.support.plugins import DOC, command, plugin
from tests.support.project import PROJECT
from tests.support.roots import need_sandbox

EXAMPLE = PROJECT / "examples" / "envcheck-plugin"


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


def checkpoint(root, folder, version):
    root.library(f"{folder}/libcheckpoint.so.3", text=f"checkpoint library {version}")


@pytest.mark.integration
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
