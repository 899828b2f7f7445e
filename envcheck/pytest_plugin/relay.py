"""Passes on what pytest prints, a redacted line at a time."""

import os
import re
import selectors
import subprocess
import sys
from typing import IO, TextIO, cast

from envcheck.core.redaction import Redactor
from envcheck.report.text import escape_unprintable

_PAUSE = 0.2  # seconds
_KEPT_CONTROLS = re.compile(r"(\t|\x1b\[[0-9;]*m)")  # tabs and colours
# A line is held until it is whole, since a secret may be written in pieces. These are shown at once.
_PROGRESS_OR_PROMPT = re.compile(rb"(?:[.sxXFE]|\x1b\[[0-9;]*m)+|\(Pdb\) ")


class _Relay:
    def __init__(self, destination: TextIO, redactor: Redactor) -> None:
        self._destination = destination
        self._redactor = redactor
        self._unfinished = b""

    def add(self, data: bytes) -> None:
        lines, newline, self._unfinished = (self._unfinished + data).rpartition(b"\n")
        self._show(lines + newline)

    def show_progress(self) -> None:
        if _PROGRESS_OR_PROMPT.fullmatch(self._unfinished):
            self._show(self._unfinished)
            self._unfinished = b""

    def finish(self) -> None:
        if self._unfinished:
            self.add(b"\n")

    def _show(self, data: bytes) -> None:
        text = self._redactor.text(data.decode("utf-8", "backslashreplace"))
        # In place of this traceback, the command says in one line what was raised.
        lines = [line for line in re.split(r"\r?\n", text) if not line.startswith("INTERNALERROR>")]

        self._destination.write("\n".join(map(_escape_line, lines)))
        self._destination.flush()


def relay_output(child: subprocess.Popen[bytes], redactor: Redactor) -> None:
    """Relay both of the child's streams until it has ended, even if something that it started still holds them."""
    relays = [_Relay(sys.stdout, redactor), _Relay(sys.stderr, redactor)]
    with selectors.DefaultSelector() as selector:
        for pipe, relay in zip((child.stdout, child.stderr), relays, strict=True):
            selector.register(cast(IO[bytes], pipe), selectors.EVENT_READ, relay)

        has_ended = False
        while selector.get_map() and not has_ended:
            has_ended = child.poll() is not None
            events = selector.select(_PAUSE)
            if not events:
                relays[0].show_progress()

            for key, _ in events:
                data = os.read(key.fd, 1 << 20)  # all that a pipe can hold
                key.data.add(data)
                if not data:
                    selector.unregister(key.fileobj)

    for relay in relays:
        relay.finish()


def _escape_line(line: str) -> str:
    pieces = _KEPT_CONTROLS.split(line)
    pieces[::2] = map(escape_unprintable, pieces[::2])
    return "".join(pieces)
