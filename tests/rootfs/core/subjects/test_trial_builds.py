"""Trial builds write only to a temporary directory of their own."""

import tempfile

from envcheck.core.context import TargetContext
from envcheck.core.filesystem import DirectoryFileSystem
from envcheck.core.plan import Launch, Plan
from envcheck.core.subjects.compilers.trial_builds import TrialBuilder


def build_with(tmp_path, script):
    compiler = tmp_path / "cc"
    compiler.write_text(f"#!/bin/sh\n{script}\n")
    compiler.chmod(0o755)

    (tmp_path / "tmp").mkdir()
    launch = Launch("node", {"TMPDIR": str(tmp_path / "tmp")})
    context = TargetContext(DirectoryFileSystem("/"), launch, Plan(tier="exec"), print)
    return TrialBuilder(context).build_extension(str(compiler), "/usr/include")


def test_nothing_is_left_behind(tmp_path):
    build = build_with(tmp_path, 'test -f probe.c && echo > probe.so && echo > "$TMPDIR/probe.o"')

    assert build.result == "built"
    assert list((tmp_path / "tmp").iterdir()) == []


def test_a_full_disk_is_not_the_compilers_fault(tmp_path):
    build = build_with(tmp_path, "echo 'fatal error: No space left on device' >&2; exit 1")
    assert build.result == "unable"


def test_no_writable_directory_is_not_the_compilers_fault(tmp_path, monkeypatch):
    def refuse(**options):
        raise OSError(30, "Read-only file system")

    monkeypatch.setattr(tempfile, "mkdtemp", refuse)
    assert build_with(tmp_path, "exit 0").result == "unable"
