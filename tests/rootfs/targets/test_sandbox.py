"""envcheck's own sandbox causes no failure, leaves nothing behind, and keeps variables inside."""

import contextlib
import os
import shutil
import subprocess

import psutil
import pytest

from envcheck.errors import TargetError
from envcheck.targets.container.engine_variables import format_env_file, split_multiline_variables
from envcheck.targets.schemes import open_target
from tests.support.files import Files
from tests.support.images import run
from tests.support.needs import need, need_tool
from tests.support.processes import is_alive
from tests.support.roots import need_sandbox
from tests.support.sandbox import LOOKS_ITSELF_UP, WRITES_AT_HOME


def listing(root):
    return run("find", root.folder, "-printf", "%p %s %T@\n")


@pytest.mark.parametrize("overlay", [True, False])
def test_an_import_in_a_root_directory_may_do_what_it_could_in_a_container(root, overlay):
    source = LOOKS_ITSELF_UP + WRITES_AT_HOME
    if overlay:
        if "--tmp-overlay" not in run(need_tool("bwrap"), "--help"):
            pytest.skip("needs bubblewrap 0.11 or later")
        source += "open('/etc/debian_version', 'a').write('changed')"
    else:
        root.link("/etc/hosts", "/run/absent")  # which an overlay is not used with
    root.package("habits", source=source)
    root.write("/root/.cache/tool/old")
    root.at("/root").chmod(0o550)
    before = listing(root)

    root.judge('imports = ["habits"]', "exec").has("pass", "python-import", "habits", "works")
    assert listing(root) == before


def test_bubblewrap_gets_none_of_the_targets_variables(root, tmp_path, monkeypatch):
    need_sandbox()
    spy = Files(tmp_path / "spy", "/")
    spy.write(
        "bwrap",
        f'#!/bin/sh\n(export; echo "$@") >> {tmp_path}/seen\nexec {shutil.which("bwrap")} "$@"\n',
    )
    monkeypatch.setenv("PATH", str(spy.folder))
    root.write("/.singularity.d/env/90-environment.sh", "export OWN=hush-one\n")
    root.at("/usr/bin/python3.11").unlink()

    target = open_target(str(root.folder))
    assert (
        target.run(["sh", "-c", 'echo "$OWN $GIVEN"'], env={"GIVEN": "hush\ntwo"}).stdout
        == "hush-one hush\ntwo\n"
    )
    assert "hush" not in (tmp_path / "seen").read_text()
    with pytest.raises(TargetError, match="NUL"):
        target.run(["true"], env={"GIVEN": "a\0--version"})


@pytest.mark.parametrize("value", ["a\nb", "\n", " $HOME `id` \"'\\\r\n\n#end\r", "plain"])
def test_a_value_with_line_breaks_arrives_whole(value):
    argv, variables = split_multiline_variables(["/usr/bin/env", "-0"], {"VALUE": value})
    assert len(format_env_file(variables).splitlines()) == len(variables)

    entries = subprocess.run(argv, env=variables, capture_output=True).stdout.decode().split("\0")
    assert [entry for entry in entries if entry.startswith(("VALUE", "ENVCHECK"))] == [
        f"VALUE={value}"
    ]


def test_a_daemon_ends_with_the_command_that_started_it():
    with subprocess.Popen(["sleep", "1000"]) as bystander:
        done = open_target("node").run(
            ["sh", "-c", "setsid env -i sleep 999 >&- 2>&- & echo $!; sleep 0.1"]
        )
        assert bystander.poll() is None
        bystander.kill()
    with contextlib.suppress(psutil.NoSuchProcess):
        assert not is_alive(psutil.Process(int(done.stdout)))


def test_an_import_in_a_root_directory_may_read_its_cgroup_limits(root):
    need(os.path.isdir("/sys/fs/cgroup"), "needs cgroups")
    root.package("limits", source="import os\nos.listdir('/sys/fs/cgroup')")
    root.judge('imports = ["limits"]', tier="exec").is_clean()


def test_the_exit_of_a_forked_child_is_not_the_imports(root):
    root.package(
        "forks",
        source="import os, sys\nif os.fork() == 0: sys.exit(3)\nassert os.wait()[1] == 3 << 8",
    )
    root.judge('imports = ["forks"]', tier="exec", timeout=20).is_clean()
