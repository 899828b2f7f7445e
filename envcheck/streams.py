"""Standard output and standard error, as the command writes to them.

What passes here holds no known secret and no command for a CI runner. A closed pipe or a full disk
does not stop the run: its reports and its exit status still count.
"""

from __future__ import annotations

import contextlib
import io
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any, TextIO, cast

from envcheck.core.ci_commands import escape_ci_commands
from envcheck.errors import UsageError


class GuardedStream:
    """A text stream that redacts what is written, and records a failure instead of raising it."""

    def __init__(self, stream: TextIO, redact: Callable[[str], str]) -> None:
        self._stream = stream
        self._redact = redact
        self.failure: OSError | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._catching_failure():
            self._stream.write(escape_ci_commands(self._redact(text)))
        return len(text)

    def write_document(self, text: str) -> None:
        """Write TOML or JSON that is meant to be saved.

        It is written as UTF-8 in any locale. It is not redacted, which could change its meaning.
        """
        with self._catching_failure():
            self._stream.flush()
            self._stream.buffer.write(escape_ci_commands(text).encode())

    def flush(self) -> None:
        with self._catching_failure():
            self._stream.flush()

    @contextlib.contextmanager
    def _catching_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if not isinstance(error, BrokenPipeError):
                self.failure = error

            # At exit, Python would retry what is left in the buffer, and change the exit status.
            with open(os.devnull, "wb") as devnull:
                os.dup2(devnull.fileno(), self._stream.fileno())


@contextlib.contextmanager
def guard_streams(redact: Callable[[str], str]) -> Iterator[None]:
    """Replace `sys.stdout` and `sys.stderr` with a `GuardedStream` each, until the block ends."""
    redirections = (
        (sys.stdout, contextlib.redirect_stdout),
        (sys.stderr, contextlib.redirect_stderr),
    )

    with contextlib.ExitStack() as stack:
        for stream, redirect in redirections:
            if stream is None:  # the descriptor is closed
                stream = stack.enter_context(open(os.devnull, "w"))
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(errors="backslashreplace")

            guard = GuardedStream(stream, redact)
            stack.enter_context(redirect(cast(TextIO, guard)))
            stack.callback(guard.flush)

        yield


def print_document(text: str) -> None:
    """Print TOML or JSON that is meant to be saved."""
    cast(GuardedStream, sys.stdout).write_document(text)
    require_written()


def require_written() -> None:
    """Raise UsageError if some of standard output was lost, other than to a closed pipe."""
    stdout = cast(GuardedStream, sys.stdout)
    stdout.flush()

    if stdout.failure is not None:
        raise UsageError(
            f"Standard output cannot be written: {stdout.failure.strerror}. "
            "Send it to a disk with free space."
        )
