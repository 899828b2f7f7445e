"""Work on several targets side by side, as far as this machine has room for it.

The work is done by other processes, so threads are enough. Only the main thread sees Ctrl-C, and it ends theirs.
"""

import contextlib
import resource
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

import psutil

from envcheck.model.progress import Progress
from envcheck.targets.transport import sweeper

T = TypeVar("T")
MEMORY_EACH = 1 << 30  # importing a framework takes about half of this
DESCRIPTORS_EACH, MOST_AT_ONCE = 8, 256
TICK = 2.0  # seconds between two lines of progress
GRACE, PATIENCE = (
    1.5,
    10.0,
)  # after Ctrl-C: until processes are killed, and until threads are left behind


class PoolTask(NamedTuple):
    name: str
    weight: float  # in cores of this machine


class _Stopped(BaseException):
    """Unwinds a worker, past every handler of errors."""


def capacity() -> float:
    """The total weight that may run at once. Most of a target's time is spent waiting, so it is at least two."""
    process = psutil.Process()
    cores = (
        len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count() or 1
    )
    return float(max(2, min(cores, psutil.virtual_memory().available // MEMORY_EACH)))


def side_by_side(
    jobs: Sequence[PoolTask],
    work: Callable[[int, Progress], T],
    progress: Progress,
    done: str = "done",
) -> list[T]:
    """The result of `work` for the index of each job, in order. An exception ends the rest, and is raised."""
    if len(jobs) < 2:
        return [work(index, progress) for index in range(len(jobs))]
    return _Pool(jobs, work, done).run(progress)


class _Pool(Generic[T]):
    def __init__(
        self, jobs: Sequence[PoolTask], work: Callable[[int, Progress], T], done: str
    ) -> None:
        self._jobs, self._work, self._done = jobs, work, done
        self._room = capacity()
        self._waiting = deque(range(len(jobs)))
        self._steps: dict[int, str] = {}  # of the jobs that run, the oldest first
        self._results: dict[int, T] = {}
        self._errors: list[BaseException] = []
        self._stopped = False
        self._changed = threading.Condition()

    def run(self, progress: Progress) -> list[T]:
        earlier = set(psutil.Process().children())
        try:
            self._supervise(progress)
        except BaseException:
            self._stop(earlier)
            raise
        return [self._results[index] for index in range(len(self._jobs))]

    def _supervise(self, progress: Progress) -> None:
        started = time.monotonic()
        said, due, repeat = "", TICK / 10, 0.0
        with self._changed:
            while len(self._results) < len(self._jobs):
                if self._errors:
                    raise self._errors[0]
                self._start_what_fits()
                now = time.monotonic() - started
                if now >= due:
                    due = now + TICK
                    if self._status() != said or now >= repeat:
                        said, repeat = self._status(), 2 * now + 3 * TICK
                        progress(said)
                self._changed.wait(due - now)

    def _start_what_fits(self) -> None:
        descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        most = (
            MOST_AT_ONCE
            if descriptors < 0
            else min(MOST_AT_ONCE, descriptors // DESCRIPTORS_EACH - 8)
        )
        while self._waiting:
            load = sum(self._jobs[index].weight for index in (*self._steps, self._waiting[0]))
            if self._steps and (load > self._room or len(self._steps) >= most):
                return
            index = self._waiting.popleft()
            self._steps[index] = "starting"
            threading.Thread(target=self._do, args=(index,), daemon=True).start()

    def _status(self) -> str:
        """It names the job that has taken longest, which in the end is the one that hangs."""
        index, step = next(iter(self._steps.items()))
        return f"{len(self._results)} of {len(self._jobs)} {self._done}; {self._jobs[index].name}: {step}"

    def _do(self, index: int) -> None:
        def note(step: str) -> None:
            if self._stopped:
                raise _Stopped
            with self._changed:
                if index in self._steps:
                    self._steps[index] = step

        try:
            result = self._work(index, note)
        except BaseException as error:
            with self._changed:
                self._errors.append(error)
                self._leave(index)
        else:
            with self._changed:
                self._results[index] = result
                self._leave(index)

    def _leave(self, index: int) -> None:
        del self._steps[index]
        self._changed.notify()

    def _stop(self, earlier: set[psutil.Process]) -> None:
        """Ends the workers' processes, and waits while the workers remove their containers."""
        self._stopped = True
        started = time.monotonic()
        asked: set[psutil.Process] = set()
        while self._steps and (elapsed := time.monotonic() - started) < PATIENCE:
            children = set(psutil.Process().children()) - earlier
            if not children and elapsed > GRACE:
                return  # what is left works in this process, and ends with it
            for child in children if elapsed > GRACE else children - asked:
                with contextlib.suppress(psutil.Error):
                    if sweeper.__file__ not in child.cmdline():
                        child.kill() if child in asked else child.terminate()
                        asked.add(child)
            time.sleep(0.05)
