"""Odd roots work, or say why not. tests/docker has odd users, shells and entrypoints."""

import pytest

from tests.support import rdma

DECLARED = 'imports = ["trainer"]'
MUSL = "/lib/ld-musl-x86_64.so.1"


@pytest.mark.integration
def test_a_musl_program_is_unknown_and_no_failure(root):
    """To glibc's search, the libc.so that it needs would be missing."""
    rdma.install_debian(root, "musl")
    flags = ["-nostdlib", f"-Wl,--dynamic-linker={MUSL}"]
    root.program(
        "/usr/local/bin/job",
        "void _start(void) { getpid(); }",
        needs={"libc.so": ["getpid"]},
        flags=flags,
    )
    assert root.judge('commands = ["job"]').only("unknown", "command", "job", "musl").blocks()


def test_a_chatty_sitecustomize_changes_no_verdict(root):
    noise = 'import os\nfor out in (1, 2): os.write(out, b\'{"result": "ok"}\\n\\xff\\0\' * 99999)'
    root.write("/etc/python3.11/sitecustomize.py", noise)
    root.package("trainer")
    root.package("broken", source="raise ValueError('no config')")
    verdict = root.judge('imports = ["trainer", "broken"]', "exec")
    verdict.only("fail", "python-import", "broken", "no config")
    verdict.has("pass", "python-import", "trainer", "works")


def test_a_sitecustomize_that_ends_python_is_no_pass(root):
    root.write(
        "/etc/python3.11/sitecustomize.py", "import os\nos.write(2, b'no licence')\nos._exit(0)"
    )
    root.judge("", "exec").only(
        "fail", "python-interpreter", "python", "exit status 0", "no licence"
    )


def test_of_several_pythons_the_first_on_path_is_judged_and_any_can_be_named(root, tier):
    root.write("/opt/venv/pyvenv.cfg", "home = /usr/bin\ninclude-system-site-packages = false\n")
    root.link("/opt/venv/bin/python", "/usr/bin/python3")
    root.write("/opt/venv/lib/python3.11/site-packages/trainer/__init__.py")
    root.judge(DECLARED, tier).only("fail", "python-import", "trainer", "/opt/venv", "--python")
    assert not root.judge(DECLARED, tier, python="/opt/venv/bin/python").complaints
    root.env["PATH"] = "/opt/venv/bin:/usr/bin"
    assert not root.judge(DECLARED, tier).complaints
