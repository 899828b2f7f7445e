"""Paths mean what they would to a process inside the root."""

from __future__ import annotations

import errno
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pytest

from envcheck.core.filesystem import (
    FILE,
    LINK,
    MAX_LINKS,
    OTHER,
    Blob,
    DirectoryFileSystem,
    FileInfo,
    Unreadable,
    absolute_path,
    is_within,
)

# Permissions do not bind root, so the child gives it up, once it has imported what it needs.
AS_A_USER = """
import json, os, sys
from envcheck.core.loader.binaries import Binaries
from envcheck.core.loader.search import Search
from envcheck.core.filesystem import DirectoryFileSystem, Unreadable

if os.geteuid() == 0:
    os.setgroups([])
    os.setgid(65534)
    os.setuid(65534)
tree = DirectoryFileSystem(sys.argv[1])

def states(folder):
    search = Search(Binaries(tree), None, "x86_64", {"LD_LIBRARY_PATH": folder}, "/")
    return [hit.state for hit in search.find_hits("file", None, None)]

def answer(question):
    try:
        return eval(question)
    except Unreadable as error:
        return error.reason

print(json.dumps({question: answer(question) for question in sys.argv[2:]}))
"""


def make(root: Path, files: dict[str, str]) -> DirectoryFileSystem:
    """Text that starts with `->` makes a link."""
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if text.startswith("->"):
            (root / name).symlink_to(text[2:])
        else:
            (root / name).write_text(text)
    return DirectoryFileSystem(str(root))


def test_links_never_leave_the_root(tmp_path: Path) -> None:
    make(tmp_path, {"file": "outside", "only-outside": "outside"})
    links = {
        "absolute": "->/file",
        "up": "->../file",
        "deep/up": "->../../../../file",
        "top": "->..",
    }
    escapes = {"host": f"->{tmp_path}/file", "beside": "->../only-outside"}
    tree = make(tmp_path / "root", {"file": "inside", **links, **escapes})
    for path in (
        "/absolute",
        "/up",
        "/deep/up",
        "/top/file",
        "/top/../file",
        "/../file",
        "../../file",
    ):
        assert (tree.realpath(path), tree.text(path)) == ("/file", "inside"), path
    for path in ("/host", "/beside", "/../only-outside", "/top/only-outside"):
        assert (tree.realpath(path), tree.read(path)) == (None, None), path
    assert tree.glob("/..", "only-*") == []


@pytest.mark.parametrize("path", ["/..", "..", "/../..", "/top/..", "/top/", "/top/."])
def test_above_the_root_is_the_root(tmp_path: Path, path: str) -> None:
    tree = make(tmp_path / "root", {"top": "->.."})
    assert tree.lstat(path) == tree.stat(path) == tree.stat("/")
    assert tree.entries(path) == {"top": LINK}


@pytest.mark.parametrize("order", [1, -1], ids=["short first", "long first"])
def test_the_limit_on_links_does_not_depend_on_what_was_asked_before(
    tmp_path: Path, order: int
) -> None:
    lengths = range(1, MAX_LINKS + 3)
    tree = make(tmp_path, {"0": "end", **{str(length): f"->{length - 1}" for length in lengths}})
    for length in lengths[::order]:
        assert (
            tree.is_file(f"/{length}") == (tmp_path / str(length)).exists() == (length <= MAX_LINKS)
        )


def test_a_loop_is_told_from_a_dangling_link(tmp_path: Path) -> None:
    tree = make(tmp_path, {"a": "->b", "b": "->/a", "twice": "->twice/twice", "dangling": "->gone"})
    for path in ("/a", "/b/below", "/twice", "/dangling"):
        assert (tree.realpath(path), tree.entries(path), tree.has_link_loop(path)) == (
            None,
            {},
            path != "/dangling",
        )
    assert tree.lstat("/a") == FileInfo(LINK, target="b")


@pytest.mark.parametrize(
    "path", ["/gone", "/file/below", "/file/", "/file/..", "/a\0b", "/" + "n" * 300]
)
def test_what_is_not_there_is_absent(tmp_path: Path, path: str) -> None:
    tree = make(tmp_path, {"file": "text"})
    assert (tree.stat(path), tree.lstat(path), tree.read(path), tree.entries(path)) == (
        None,
        None,
        None,
        {},
    )


def test_a_fifo_is_never_opened(tmp_path: Path) -> None:
    os.mkfifo(tmp_path / "fifo")
    tree = make(tmp_path, {"link": "->fifo"})
    assert tree.entries("/") == {"fifo": OTHER, "link": LINK}
    for path in ("/fifo", "/link"):
        assert (tree.read(path), tree.entries(path)) == (None, {})
        with pytest.raises(Unreadable, match="not a regular file"), tree.open(path):
            pass


@pytest.fixture
def guarded() -> Iterator[Path]:
    """Outside pytest's own folder, which only its owner may enter."""
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        make(
            root,
            {
                "secret": "x",
                "link": "->shut/file",
                **{f"{f}/file": "x" for f in ("shut", "blind", "ajar")},
            },
        )
        modes = {
            ".": 0o755,
            "secret": 0,
            "blind/file": 0o644,
            "shut": 0,
            "blind": 0o111,
            "ajar": 0o444,
        }
        for path, mode in modes.items():
            (root / path).chmod(mode)
        yield root


def test_unreadable_is_never_absent(guarded: Path) -> None:
    denied = os.strerror(errno.EACCES)
    expected = {
        "tree.is_file('/secret')": True,
        "tree.text('/secret')": denied,
        "tree.entries('/shut')": denied,
        "tree.glob('/', '*/file')": denied,
        "tree.realpath('/shut/gone')": denied,
        "tree.lstat('/shut/file')": denied,
        "tree.is_file('/link')": denied,
        "tree.text('/link')": denied,
        "tree.entries('/blind')": denied,
        "tree.text('/blind/file')": "x",
        "tree.text('/blind/gone')": None,
        "tree.entries('/ajar')": {"file": FILE},
        "tree.text('/ajar/file')": denied,
        "states('/shut:/ajar:/blind')": ["denied", "denied", "invalid"],
    }
    command = [sys.executable, "-c", AS_A_USER, guarded, *expected]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert done.stderr == ""
    assert json.loads(done.stdout) == expected


def test_a_file_over_the_limit_is_unreadable(tmp_path: Path) -> None:
    tree = make(tmp_path, {"file": "12345", "empty": ""})
    assert (tree.read("/file", limit=5), tree.read("/empty")) == (b"12345", b"")
    with pytest.raises(Unreadable, match="larger than 4 bytes"):
        tree.read("/file", limit=4)


def test_bytes_that_are_not_utf_8_survive(tmp_path: Path) -> None:
    name = os.fsdecode(b"\xff")
    (tmp_path / name).write_bytes(b"\xfe")
    tree = DirectoryFileSystem(str(tmp_path))
    assert (tree.entries("/"), tree.text(f"/{name}")) == ({name: FILE}, "\udcfe")


def test_glob_takes_its_folder_literally_and_drops_dead_links(tmp_path: Path) -> None:
    tree = make(
        tmp_path,
        {
            "[x]/b/1.so": "",
            "[x]/a/2.so": "",
            "[x]/a/3.so": "->gone",
            "[x]/c": "->b",
            "x/a/4.so": "",
        },
    )
    assert tree.glob("/[x]", "*/*.so") == ["/[x]/a/2.so", "/[x]/b/1.so", "/[x]/c/1.so"]
    assert tree.glob("/[x]", "?/2.so") == ["/[x]/a/2.so"]


def test_hard_links_share_an_identity(tmp_path: Path) -> None:
    tree = make(tmp_path, {"one": "x", "copy": "x"})
    os.link(tmp_path / "one", tmp_path / "two")
    assert tree.stat("/one") == tree.stat("/two") != tree.stat("/copy")


def test_a_blob_stays_inside_its_stretch(tmp_path: Path) -> None:
    (tmp_path / "file").write_bytes(b"0123456789")
    with (tmp_path / "file").open("rb") as file:
        blob = Blob(file.fileno(), size=4, start=3)
        reads = [
            blob.read(*span)
            for span in ((0, 1 << 70), (3, 2), (4, 1), (-1, 2), (1 << 70, 1), (0, -1))
        ]
    assert reads == [b"3456", b"6", b"", b"", b"", b""]


def test_absolute_and_within() -> None:
    assert [absolute_path(path, "/w") for path in ("", "a/../b", "/a")] == ["/w", "/w/a/../b", "/a"]
    assert [is_within(path, "/lib") for path in ("/lib", "/lib/a", "/lib64")] == [True, True, False]
    assert is_within("/lib", "/")
