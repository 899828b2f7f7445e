"""What every command prints with: a console, a line of progress, tables and wrapped text."""

import contextlib
import os
import re
import sys
import textwrap
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, TextIO

from rich.console import Console
from rich.text import Text

from envcheck.model.progress import Progress
from envcheck.report.text import printable

TableRow = tuple[str, ...]

# In a log, progress is shown only after this many seconds, or for a step that is known to be slow.
_QUIET_SECONDS = 5.0
_SLOW_STEP = re.compile(r"(^|: )(pulling|exporting) |^importing ")

_TABLE_INDENT = 2
_COLUMN_GAP = "  "


def make_console(stream: TextIO) -> Console:
    """Return a console that leaves long lines unbroken, so that a path can be copied whole."""
    # Under NO_COLOR, rich by itself would still embolden and dim.
    color_system: Literal["auto"] | None = None if os.environ.get("NO_COLOR") else "auto"
    return Console(
        file=stream,
        color_system=color_system,
        soft_wrap=True,
        markup=False,
        emoji=False,
        highlight=False,
    )


@contextlib.contextmanager
def showing_progress(*, quiet: bool = False) -> Iterator[Progress]:
    """Yield a function that shows each step of the work on standard error.

    A terminal gets one line, which is erased afterwards. A log gets a line for each slow step.
    """
    console = make_console(sys.stderr)
    started = time.monotonic()

    def print_step(step: str) -> None:
        elapsed = time.monotonic() - started
        if not quiet and (elapsed >= _QUIET_SECONDS or _SLOW_STEP.search(step)):
            console.print(f"[{elapsed:3.0f} s] {printable(step)}")

    # rich takes a CI log for a terminal under FORCE_COLOR, but a log has no cursor to move.
    if quiet or not console.file.isatty() or console.color_system is None:
        yield print_step
        return

    with console.status(Text("starting")) as status:

        def update_status(step: str) -> None:
            status.update(Text(printable(step), no_wrap=True, overflow="ellipsis"))

        yield update_status


def show_heading(console: Console, name: str, notes: Iterable[str] = ()) -> None:
    """Print a name in bold, any notes dimmed beside it, and a blank line."""
    note_text = printable(", ".join(notes))
    if note_text:
        note_text = f"  {note_text}"

    console.print(Text.assemble((printable(name), "bold"), (note_text, "dim"), "\n"))


def show_table(console: Console, title: str, rows: Iterable[TableRow]) -> None:
    """Print rows in columns under a title. Print nothing if there are no rows.

    In a window that is too narrow for the columns, a row goes on in further lines.
    """
    printable_rows = [list(map(printable, row)) for row in rows]
    if not printable_rows:
        return

    widths = [max(map(len, column)) for column in zip(*printable_rows, strict=True)]
    last_column_start = _TABLE_INDENT + sum(width + len(_COLUMN_GAP) for width in widths[:-1])
    has_room = not console.file.isatty() or last_column_start <= console.width // 2

    hanging_indent = 2 * _TABLE_INDENT
    if has_room and len(widths) > 1:
        hanging_indent = last_column_start

    console.print(printable(title), style="bold")
    for row in printable_rows:
        cells = _pad_cells(row, widths) if has_room else row
        text = _COLUMN_GAP.join(cells).rstrip()
        console.print(wrap_text(console, text, indent=_TABLE_INDENT, hanging_indent=hanging_indent))
    console.print()


def show_list(console: Console, title: str, lines: Iterable[str]) -> None:
    """Print lines under a title. Print nothing if there are no lines."""
    show_table(console, title, [(line,) for line in lines])


def show_paragraphs(console: Console, text: str) -> None:
    """Print envcheck's own prose. On a terminal, each paragraph is refilled to fit the window."""
    if not console.file.isatty():
        console.print(text)
        return

    paragraphs = [" ".join(paragraph.split()) for paragraph in text.split("\n\n")]
    console.print("\n\n".join(wrap_text(console, paragraph) for paragraph in paragraphs))


def wrap_text(console: Console, text: str, *, indent: int = 0, hanging_indent: int = 0) -> str:
    """Return the text indented and, on a terminal, wrapped to the window.

    A word is never broken, so that a path stays on one line to copy.
    """
    if not console.file.isatty() or indent + len(text) <= console.width:
        return " " * indent + text

    return textwrap.fill(
        text,
        width=console.width,
        initial_indent=" " * indent,
        subsequent_indent=" " * hanging_indent,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _pad_cells(row: Sequence[str], widths: Sequence[int]) -> list[str]:
    return [cell.ljust(width) for cell, width in zip(row, widths, strict=True)]
