"""Children are bounded in time and output, and leave nothing behind."""

import signal
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from envcheck.core.plan import DOCKER_PATH
from envcheck.core.process.child import run_child
from tests.support.processes import eventually, is_alive


def bash(script, timeout=60, **options):
    return run_child(
        ["bash", "-c", script], env={"PATH": DOCKER_PATH}, cwd="/", timeout=timeout, **options
    )


def ends(pid):
    """A process that was killed is there until it next gets a CPU."""
    try:
        process = psutil.Process(pid)
    except psutil.NoSuchProcess:
        return True
    return eventually(lambda: not is_alive(process))


def test_the_answer_is_apart_from_the_output():
    ended = bash("cat; echo err >&2; echo answer >&$ENVCHECK_ANSWER_FD; exit 3", stdin=b"in")
    assert (ended.status, ended.timed_out) == (3, False)
    assert (ended.answer, ended.stdout, ended.stderr) == (b"answer\n", b"in", b"err\n")


def test_a_crash_is_a_negative_status_and_dumps_no_core():
    ended = bash("ulimit -c; kill -SEGV $$")
    assert (ended.status, ended.stdout) == (-signal.SIGSEGV, b"0\n")


@pytest.mark.parametrize(
    ("trap", "status"), [("", -signal.SIGTERM), ("trap '' TERM;", -signal.SIGKILL)]
)
def test_a_hang_is_ended_in_steps(trap, status):
    ended = bash(f"{trap} sleep 1000 & echo $!; wait", timeout=1)
    assert (ended.status, ended.timed_out) == (status, True)
    assert ends(int(ended.stdout))


def test_a_grandchild_that_holds_the_pipes_goes_with_the_child():
    ended = bash("sleep 1000 & echo $!")
    assert (ended.status, ended.timed_out) == (0, False)
    assert ends(int(ended.stdout))


def test_only_the_tail_of_the_output_is_kept():
    assert bash("head -c 3000000 /dev/zero; printf end", keep=5).stdout == b"\0\0end"


@pytest.mark.parametrize(("script", "size"), [("cat", 500_000), ("true", 0)])
def test_input_larger_than_a_pipe(script, size):
    assert len(bash(script, stdin=b"x" * 500_000).stdout) == size


@pytest.mark.parametrize(
    ("argv", "cwd"), [(["/no/such"], "/"), (["/bin/sh"], "/no/such"), (["a\0"], "/")]
)
def test_what_cannot_start_raises_and_leaks_no_descriptor(argv, cwd):
    before = psutil.Process().num_fds()
    with pytest.raises(OSError, match=r"No such file|null byte"):
        run_child(argv, env={}, cwd=cwd, timeout=60)
    assert psutil.Process().num_fds() == before


def test_threads_get_their_own_answers():
    with ThreadPoolExecutor(8) as pool:
        answers = pool.map(lambda n: int(bash(f"echo {n} >&$ENVCHECK_ANSWER_FD").answer), range(32))
    assert list(answers) == list(range(32))
