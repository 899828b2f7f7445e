"""Writes to a process's stdin while reading messages from its stdout, so that no pipe fills up.

A message is a line of JSON behind a mark. Whatever else the process prints is noise.
"""

from __future__ import annotations

import json
import os
import selectors
import subprocess
from collections.abc import Iterator
from typing import IO, Any, NamedTuple, cast

from envcheck.errors import TargetError

_READ_SIZE = 1 << 16
_MAX_NOISE = 8192


class SilenceLimit(NamedTuple):
    """How long a process may be silent, and the error to raise after that."""

    timeout: float
    message: str


class Exchange:
    """The traffic on the three pipes of one process."""

    def __init__(self, process: subprocess.Popen[bytes], mark: bytes, limit: SilenceLimit) -> None:
        self.noise = b""  # the tail of all output that is not a message
        self._stdin = cast(IO[bytes], process.stdin).fileno()
        self._stdout = cast(IO[bytes], process.stdout).fileno()
        self._stderr = cast(IO[bytes], process.stderr).fileno()
        self._mark = mark
        self._limit = limit

    def send_and_receive(self, payload: bytes) -> Iterator[Any]:
        """Send the payload, and yield each message until the output ends. Raises TargetError."""
        pending = bytearray()
        for data in self._pump(memoryview(payload)):
            pending += data
            if b"\n" not in data:
                continue

            *lines, pending = pending.split(b"\n")
            for line in lines:
                if line.startswith(self._mark):
                    yield _parse_message(line[len(self._mark) :])
                elif line:
                    self._add_noise(line + b"\n")

    def _pump(self, unsent: memoryview) -> Iterator[bytes]:
        """Serve whichever pipe is ready, and yield the data from stdout."""
        os.set_blocking(self._stdin, False)
        with selectors.DefaultSelector() as selector:
            selector.register(self._stdin, selectors.EVENT_WRITE)
            selector.register(self._stdout, selectors.EVENT_READ)
            selector.register(self._stderr, selectors.EVENT_READ)

            open_outputs = {self._stdout, self._stderr}
            while open_outputs:
                events = selector.select(self._limit.timeout)
                if not events:
                    raise TargetError(self._limit.message)

                for key, _ in events:
                    if key.fd == self._stdin:
                        unsent = self._write(unsent)
                        if not unsent:
                            selector.unregister(key.fd)
                        continue

                    data = os.read(key.fd, _READ_SIZE)
                    if not data:
                        selector.unregister(key.fd)
                        open_outputs.remove(key.fd)
                    elif key.fd == self._stdout:
                        yield data
                    else:
                        self._add_noise(data)

    def _write(self, unsent: memoryview) -> memoryview:
        """Write as much as stdin takes, and return what is still to be sent."""
        try:
            written = os.write(self._stdin, unsent)
        except BlockingIOError:
            return unsent
        except BrokenPipeError:
            return memoryview(b"")
        return unsent[written:]

    def _add_noise(self, data: bytes | bytearray) -> None:
        self.noise = (self.noise + data)[-_MAX_NOISE:]


def _parse_message(line: bytearray) -> Any:
    try:
        return json.loads(line)
    except ValueError:
        raise TargetError("the collector's result was truncated or damaged in transit") from None
