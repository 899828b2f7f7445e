"""A Python that fails at start is never passed, and one for another CPU is no crash."""

from tests.support.start_failures import CODECS, CRASHES_ON_LOAD, DAMAGED


def test_a_python_that_dies_at_start_fails(root):
    root.write(CODECS, DAMAGED)
    root.judge("", "exec").only("fail", "python-interpreter", "python", "does not start", "damaged")


def test_a_preload_that_kills_every_program_fails(root):
    root.library("/opt/libcrash.so.1", source=CRASHES_ON_LOAD)
    root.write("/etc/ld.so.preload", "/opt/libcrash.so.1\n")
    root.judge("", "exec").only("fail", "python-interpreter", "python", "SIGSEGV")


def test_a_python_that_starts_and_cannot_run_the_collector_is_unknown(root):
    root.write("/usr/lib/python3.11/json/__init__.py", DAMAGED)
    verdict = root.judge("", "exec")
    verdict.only("unknown", "tier", "exec", "damaged")
    verdict.has("pass", "python-interpreter", "python")


def test_a_root_for_another_cpu_is_no_crash(root):
    for path in ("/usr/bin/python3.11", "/usr/bin/dash"):
        program = root.at(path).read_bytes()
        root.write(
            path, program[:18] + (243).to_bytes(2, "little") + program[20:]
        )  # e_machine: RISC-V
        root.at(path).chmod(0o755)
    verdict = root.judge("", "exec")
    verdict.has("unknown", "tier", "exec", "another CPU")
    assert verdict.entry("python").probe is None
