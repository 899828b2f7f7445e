"""No command loses a file of the user's, and no run leaves another's verdict beside its own."""

import os
import shutil
import threading
from pathlib import Path

import pytest

from envcheck.cli.main import main
from envcheck.errors import UsageError
from envcheck.outputs import Output, OutputKind, OutputSet
from envcheck.run import pipeline
from tests.support.files import Files
from tests.support.fleet import STORED

ALL = ["junit.xml", "report.html", "report.json", "report.md"]
WRITERS = [
    "validate root --json",
    "validate root --junit",
    "validate root --markdown",
    "validate root --html",
    "inspect root --json",
    "diff root root --json",
    "bundle -o",
]
USERS_FILES = [
    b"\x1f\x8b\x08 an archive",
    "schema = 1\n".encode("utf-16"),
    b'{"schema": 1, "verdict": "ours"}',
    b"# Notes\n",
    b'<?xml version="1.0"?>\n<testsuites name="unit"></testsuites>',
    b"<!doctype html><title>Home page</title></html>",
    b"#!/usr/bin/env python3\nprint()\n",
    bytes(5000),
]


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Files(tmp_path / "root", "/opt").write("/etc/os-release", "ID=debian\n")


def call(line):
    try:
        return main(line.split())
    except SystemExit as ended:
        return ended.code


@pytest.mark.parametrize("writer", [*WRITERS, "init root --json", "push train:1 --digest-file"])
def test_a_file_of_the_users_is_never_replaced(writer, capsys):
    for content in USERS_FILES:
        Path("mine").write_bytes(content)

        assert call(f"{writer} mine") == call(f"{writer} mine --no-such-option") == 2
        assert "would replace mine, which is not" in capsys.readouterr().err
        assert Path("mine").read_bytes() == content


@pytest.mark.parametrize("writer", WRITERS)
def test_an_output_replaces_an_empty_file_and_its_own_kind_but_no_other(writer):
    Path("out").touch()
    assert call(f"{writer} out") == call(f"{writer} out") == 0
    written = Path("out").read_bytes()

    assert {call(f"{other} out") for other in WRITERS if other != writer} == {2}
    assert Path("out").read_bytes() == written != b""


def test_a_report_of_the_first_release_is_replaced_and_one_with_notes_added_is_not():
    shutil.copy(STORED, "old.json")
    assert call("validate root --json old.json --markdown r.md") == 0

    with open("r.md", "a") as report:
        report.write("\nSigned off.\n")
    assert call("validate root --markdown r.md") == 2
    assert "Signed off." in Path("r.md").read_text()


@pytest.mark.parametrize("saver", ["inspect", "validate"])
def test_the_first_file_of_a_glob_is_not_taken_for_the_report(saver):
    assert call(f"{saver} root --json n1.json") == call(f"{saver} root --json n2.json") == 0
    saved = Path("n1.json").read_bytes()

    assert call("validate --json n1.json n2.json") == 2
    assert Path("n1.json").read_bytes() == saved
    assert (
        call("validate --json all.json n1.json n2.json")
        == call("validate --json all.json n1.json n2.json")
        == 0
    )


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--html r --markdown ./sub/../r", "--markdown and --html both need"),
        ("--json out/report.html --report-dir out", "both need"),
        ("--json out --report-dir out", "both need"),
        ("saved.json --json link", "which this run reads"),
        ("saved.json#n1 --json saved.json", "which this run reads"),
        ("--matrix=saved.json --json saved.json", "which this run reads"),
        ("--json saved.json -- saved.json::test", "which this run reads"),
        ("--html root", "Is a directory"),
        ("--markdown saved.json/r.md", "cannot be written"),
        ("--html " + "x" * 300, "too long"),
        ("--json -", "Name a file, or /dev/stdout"),
        ("--html loop", "cannot be written"),
        ("--html /dev/fd/987", "cannot be written"),
    ],
)
def test_a_bad_path_is_refused_before_the_work(arguments, words, monkeypatch, capsys):
    monkeypatch.setattr(pipeline, "validate", lambda *_: pytest.fail("the long work began"))
    shutil.copy(STORED, "saved.json")
    Path("link").symlink_to("saved.json")
    Path("loop").symlink_to("loop")

    assert call(f"validate {arguments}") == 2
    assert words in capsys.readouterr().err
    assert Path("saved.json").read_bytes() == STORED.read_bytes()


@pytest.mark.parametrize(
    "line",
    [
        "validate root --report-dir out --no-such-option",
        "validate root --tier=deep --report-dir=out",
        "validate root --report-dir out --host",
        "validate root --report-dir out --matrix absent.toml",
        "validate root --report-dir out --tier static --tier exec",
        "validate root --report-dir out --html root/etc/os-release",
        "valdiate root --report-dir out",
        "push --report-dir out",
    ],
)
def test_a_run_that_ends_early_leaves_no_earlier_verdict(line):
    assert call("validate root --report-dir out") == call("validate --help --report-dir out") == 0
    assert sorted(os.listdir("out")) == ALL

    assert call(line) == 2
    assert os.listdir("out") == []


def test_a_report_that_goes_elsewhere_leaves_no_earlier_one_in_the_directory():
    assert (
        call("validate root --report-dir out")
        == call("validate root --report-dir out --json a --json b")
        == 0
    )
    assert sorted(os.listdir("out")) == ["junit.xml", "report.html", "report.md"]
    assert Path("a").read_text() == Path("b").read_text()


def test_a_file_that_appears_during_the_run_is_spared(monkeypatch):
    validate = pipeline.validate
    monkeypatch.setattr(
        pipeline, "validate", lambda *given: Path("r.json").write_text("mine") and validate(*given)
    )

    assert call("validate root --json r.json") == 2
    assert Path("r.json").read_text() == "mine"


def test_runs_side_by_side_never_leave_a_mixed_set():
    paths = [Path("out", name) for name in "abcdef"]
    os.mkdir("out")

    def publish(number):
        outputs = OutputSet([Output("--digest-file", path, OutputKind.DIGEST) for path in paths])
        outputs.write({OutputKind.DIGEST: f"train@sha256:{number:064}\n".encode()})

    for _ in range(10):
        runs = [threading.Thread(target=publish, args=[number]) for number in range(4)]
        for thread in runs:
            thread.start()
        for thread in runs:
            thread.join()

        assert len({path.read_text() for path in paths}) == 1
        assert len(os.listdir("out")) == len(paths)


def test_a_link_stays_a_link_and_a_redirected_stream_keeps_what_it_has():
    Path("link").symlink_to("r.md")
    assert call("validate root --markdown link") == call("validate root --markdown link") == 0
    assert Path("link").is_symlink()

    with open("log", "wb", buffering=0) as log:
        log.write(b"before\n")
        assert call(f"validate root --markdown /dev/fd/{log.fileno()}") == 0
    assert Path("log").read_text() == "before\n" + Path("r.md").read_text()

    with pytest.raises(UsageError, match="No space left"):
        OutputSet([Output("--html", Path("/dev/full"), OutputKind.HTML)]).write(
            {OutputKind.HTML: b"page"}
        )
