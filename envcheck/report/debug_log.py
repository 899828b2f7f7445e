"""The log that `--debug` prints on standard error.

To add a line, call `logging.getLogger(__name__).debug(...)`. Pass `exc_info` wherever an exception
is reduced to a message. The text is redacted here, so the caller need not do that.
"""

import contextlib
import logging
import sys
import textwrap
import time
from collections.abc import Iterator
from traceback import TracebackException

from envcheck.core.redaction import Redactor
from envcheck.report.text import printable


@contextlib.contextmanager
def configure_logging(redactor: Redactor, *, debug: bool) -> Iterator[None]:
    """Until the block ends, print envcheck's log on standard error if `debug`, and else drop it.

    The log is kept from the root logger in both cases. A plugin may have given that a handler,
    which would not redact.
    """
    logger = logging.getLogger("envcheck")
    earlier_level = logger.level
    earlier_propagate = logger.propagate
    handler = _RedactingHandler(redactor)

    logger.setLevel(logging.DEBUG if debug else logging.WARNING)
    logger.propagate = False
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(earlier_level)
        logger.propagate = earlier_propagate


def format_traceback(error: BaseException) -> str:
    """Return an exception's traceback with all its causes, even those hidden by `from None`."""
    summary = TracebackException.from_exception(error)

    link: TracebackException | None = summary
    while link is not None:
        link.__suppress_context__ = False
        link = link.__cause__ or link.__context__

    return "".join(summary.format())


class _RedactingHandler(logging.Handler):
    """Prints each record after the seconds since the start and the name of its module."""

    def __init__(self, redactor: Redactor) -> None:
        super().__init__()
        self._redactor = redactor
        self._started = time.time()

    def format(self, record: logging.LogRecord) -> str:
        text = record.getMessage()
        if record.exc_info and record.exc_info[1] is not None:
            text += "\n" + format_traceback(record.exc_info[1])

        # A secret may span lines, so the text is redacted before it is split.
        lines = self._redactor.text(text).rstrip("\n").split("\n")
        first_line, *other_lines = map(printable, lines)

        # Further lines are indented, so that text from a target cannot pass for a record.
        heading = f"[{record.created - self._started:7.3f} s] {record.name}: {first_line}"
        return "\n".join([heading, *(textwrap.indent(line, "    ") for line in other_lines)])

    def emit(self, record: logging.LogRecord) -> None:
        # Logging must never change the run. `sys.stderr` is looked up each time, since the spinner
        # replaces it in order to print above itself.
        with contextlib.suppress(Exception):
            sys.stderr.write(self.format(record) + "\n")
