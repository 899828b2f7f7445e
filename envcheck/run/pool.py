"""Works on several targets at once, as far as this machine has room for it.

The work is done by other processes, so threads are enough. Only the main thread sees Ctrl-C, and it
ends the processes that the other threads started.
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

PROGRESS_INTERVAL = 2.0  # seconds between two lines of progress

_MEMORY_PER_CORE = 1 << 30  # importing a framework takes about half of this
_DESCRIPTORS_PER_TASK = 8
_SPARE_TASKS = 8  # the descriptors of this many tasks are left to the rest of the process
_MAX_TASKS = 256

# Seconds after Ctrl-C
_TERMINATE_TIMEOUT = 1.5  # until processes are killed
_CLEAN_UP_TIMEOUT = 10.0  # until threads are left behind
_STOP_POLL_INTERVAL = 0.05


class PoolTask(NamedTuple):
    """One piece of work, as the pool needs to know it."""

    name: str  # shown in the progress
    weight: float  # how many cores of this machine it keeps busy


class _Stopped(BaseException):
    """Unwinds a worker thread. It is not an Exception, so no handler of errors catches it."""


def run_in_parallel(
    jobs: Sequence[PoolTask],
    work: Callable[[int, Progress], T],
    progress: Progress,
    done: str = "done",
) -> list[T]:
    """Call `work` with the index of each task, in parallel, and return the results in order.

    An exception in one task ends the others, and is raised. `done` is the word for a finished task
    in the progress, as in "3 of 8 done".
    """
    if len(jobs) < 2:
        return [work(index, progress) for index in range(len(jobs))]
    return _Pool(jobs, work, done).run(progress)


def measure_capacity() -> float:
    """Return the total weight that may run at once.

    It is at least two, since most of a target's time is spent waiting.
    """
    process = psutil.Process()
    if hasattr(process, "cpu_affinity"):
        cores = len(process.cpu_affinity())
    else:
        cores = psutil.cpu_count() or 1

    cores_with_memory = psutil.virtual_memory().available // _MEMORY_PER_CORE
    return float(max(2, min(cores, cores_with_memory)))


def _max_running_tasks() -> int:
    """Return how many tasks may run at once without running out of file descriptors."""
    descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if descriptors < 0:  # unlimited
        return _MAX_TASKS
    return min(_MAX_TASKS, descriptors // _DESCRIPTORS_PER_TASK - _SPARE_TASKS)


class _Pool(Generic[T]):
    """Runs each task in a thread of its own. Tasks are known by their index."""

    def __init__(
        self, tasks: Sequence[PoolTask], work: Callable[[int, Progress], T], done_word: str
    ) -> None:
        self._tasks = tasks
        self._work = work
        self._done_word = done_word
        self._capacity = measure_capacity()
        self._is_stopped = False

        self._changed = threading.Condition()  # guards what follows
        self._waiting = deque(range(len(tasks)))
        self._running: dict[int, str] = {}  # each task's latest step, the oldest task first
        self._results: dict[int, T] = {}
        self._errors: list[BaseException] = []

    def run(self, progress: Progress) -> list[T]:
        earlier_children = set(psutil.Process().children())
        try:
            self._supervise(progress)
        except BaseException:
            self._stop(earlier_children)
            raise

        return [self._results[index] for index in range(len(self._tasks))]

    def _supervise(self, progress: Progress) -> None:
        """Start tasks as room becomes free, and show the progress, until all are done."""
        started = time.monotonic()
        last_status = ""
        next_status_at = PROGRESS_INTERVAL / 10
        next_repeat_at = 0.0  # a status that has not changed is shown at ever longer intervals

        with self._changed:
            while len(self._results) < len(self._tasks):
                if self._errors:
                    raise self._errors[0]
                self._start_tasks_that_fit()

                elapsed = time.monotonic() - started
                if elapsed >= next_status_at:
                    next_status_at = elapsed + PROGRESS_INTERVAL
                    status = self._describe_status()
                    if status != last_status or elapsed >= next_repeat_at:
                        last_status = status
                        next_repeat_at = 2 * elapsed + 3 * PROGRESS_INTERVAL
                        progress(status)

                self._changed.wait(next_status_at - elapsed)

    def _start_tasks_that_fit(self) -> None:
        max_running = _max_running_tasks()
        while self._waiting and self._has_room_for(self._waiting[0], max_running):
            index = self._waiting.popleft()
            self._running[index] = "starting"
            threading.Thread(target=self._run_task, args=(index,), daemon=True).start()

    def _has_room_for(self, candidate: int, max_running: int) -> bool:
        if not self._running:
            return True

        weight = sum(self._tasks[index].weight for index in (*self._running, candidate))
        return weight <= self._capacity and len(self._running) < max_running

    def _describe_status(self) -> str:
        """Return a line of progress. It names the oldest task, which is the one that may hang."""
        index, step = next(iter(self._running.items()))
        finished = f"{len(self._results)} of {len(self._tasks)} {self._done_word}"
        return f"{finished}; {self._tasks[index].name}: {step}"

    def _run_task(self, index: int) -> None:
        def record_step(step: str) -> None:
            if self._is_stopped:
                raise _Stopped

            with self._changed:
                if index in self._running:
                    self._running[index] = step

        try:
            result = self._work(index, record_step)
        except BaseException as error:
            with self._changed:
                self._errors.append(error)
                self._finish_task(index)
        else:
            with self._changed:
                self._results[index] = result
                self._finish_task(index)

    def _finish_task(self, index: int) -> None:
        del self._running[index]
        self._changed.notify()

    def _stop(self, earlier_children: set[psutil.Process]) -> None:
        """End the workers' processes, and wait while the workers remove their containers."""
        self._is_stopped = True
        started = time.monotonic()
        terminated: set[psutil.Process] = set()

        while self._running:
            elapsed = time.monotonic() - started
            if elapsed >= _CLEAN_UP_TIMEOUT:
                return

            children = set(psutil.Process().children()) - earlier_children
            if elapsed <= _TERMINATE_TIMEOUT:
                children -= terminated  # they still have time to end by themselves
            elif not children:
                return  # what is left works in this process, and ends with it

            for child in children:
                _end_process(child, terminated)
            time.sleep(_STOP_POLL_INTERVAL)


def _end_process(process: psutil.Process, terminated: set[psutil.Process]) -> None:
    """Terminate a process and add it to `terminated`, or kill it if it is there already."""
    with contextlib.suppress(psutil.Error):
        if sweeper.__file__ in process.cmdline():
            return  # it cleans up after the others

        if process in terminated:
            process.kill()
        else:
            process.terminate()
            terminated.add(process)
