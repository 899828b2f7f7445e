"""Imports that work, in a process that then does not end cleanly."""

import pytest

from tests.support import stacks

ABORTS = "import atexit, os\natexit.register(os.abort)\n"
DESTRUCTOR = "__attribute__((destructor)) static void end(void) { *(volatile int *)0 = 0; }"


def test_how_a_process_ends_after_its_import(root):
    root.package("aborts", source=ABORTS)
    root.package("status", source="import atexit, os\natexit.register(os._exit, 3)")
    root.extension("destructor.abi3.so", DESTRUCTOR)
    root.package("noisy", source="import atexit\natexit.register(lambda: 1 / 0)")

    verdict = root.judge('imports = ["aborts", "status", "destructor", "noisy"]', "exec")
    verdict.has("fail", "python-import", "aborts", "crashes at exit with SIGABRT")
    verdict.has("fail", "python-import", "status", "exit status 3")
    verdict.has("fail", "python-import", "destructor", "crashes at exit with SIGSEGV")
    verdict.has("pass", "python-import", "noisy")
    assert len(verdict.complaints) == 3


@pytest.mark.integration
def test_a_process_that_does_not_end_warns(root):
    root.package(
        "trainer",
        source="import threading, time\nthreading.Thread(target=time.sleep, args=[600]).start()",
    )
    verdict = root.judge('imports = ["trainer"]', "exec", timeout=4)
    verdict.only("warn", "python-import", "trainer", "does not exit", "threading.py")


@pytest.mark.integration
def test_a_crash_that_the_interpreter_itself_has_is_one_finding(root):
    root.write("/etc/python3.11/sitecustomize.py", ABORTS)
    root.judge('imports = ["json"]', "exec").only(
        "fail", "python-interpreter", "python", "crashes at exit"
    )


@pytest.mark.integration
def test_a_frameworks_crash_is_one_finding(root):
    stacks.torch(root, cuda=None, source=ABORTS)
    root.package("torchvision", source="import torch")
    root.judge(tier="exec").only("fail", "python-import", "torch", "crashes at exit")


@pytest.mark.integration
def test_a_crash_that_only_the_probes_question_causes_is_no_finding(root):
    stacks.torch(root, cuda=None, source="import os\ndef zeros(size):\n    os.abort()")
    root.judge(tier="exec").has("pass", "python-import", "torch")
