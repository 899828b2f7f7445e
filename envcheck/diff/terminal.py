"""A difference on one screen."""

from collections.abc import Iterator, Sequence

from rich.console import Console
from rich.text import Text

from envcheck.core.findings import Finding, format_line
from envcheck.diff.model import TOPICS, Change, Difference
from envcheck.model.report import Inspected
from envcheck.model.wording import count
from envcheck.report.text import details, printable

FIRST_ROWS = 6  # of the list that holds the likeliest cause
ROWS = 3  # of any other
_VALUE = 60  # characters
_WIDEST_SUBJECT = 32
Block = list[str]  # a row, and the lines below it


def show_difference(
    out: Console, difference: Difference, verbose: bool = False, quiet: bool = False
) -> None:
    if not quiet:
        out.print(f"{_heading(difference.before)} -> {_heading(difference.after)}\n", style="bold")
    for title, blocks, most in _sections(difference, verbose, quiet):
        if not blocks:
            continue
        shown = blocks if verbose or len(blocks) == most + 1 else blocks[:most]
        out.print(title, style="bold")
        for first, *rest in shown:
            out.print(
                "\n".join(
                    [f"  {printable(first)}".rstrip(), *(f"    {printable(text)}" for text in rest)]
                )
            )
        if len(shown) < len(blocks):
            out.print(f"  and {len(blocks) - len(shown)} more; -v lists all", style="dim")
        out.print()
    word, style = ("FAIL", "bold red") if difference.exit_status else ("PASS", "bold green")
    out.print(Text.assemble((word, style), f"  {_tally(difference)}"))


def _heading(target: Inspected) -> str:
    about = [
        (target.id or "").removeprefix("sha256:")[:12],
        f"tier {target.facts.tier}" if target.facts else "",
    ]
    return printable(f"{target.name} ({', '.join(filter(None, about))})")


def _sections(
    difference: Difference, verbose: bool, quiet: bool
) -> Iterator[tuple[str, list[Block], int]]:
    def listing(findings: Sequence[Finding], full: bool = True) -> list[Block]:
        shown = (found for found in findings if not quiet or found.blocks(difference.strict))
        return [
            _finding(found, verbose) if full or verbose else _finding(found, False)[:1]
            for found in shown
        ]

    topics = [] if quiet else list(dict.fromkeys(change.topic for change in difference.changes))
    for topic in topics:
        most = FIRST_ROWS if topic == topics[0] else ROWS
        changes = [change for change in difference.changes if change.topic == topic]
        width = min(
            max(len(change.subject) for change in changes[: None if verbose else most + 1]),
            _WIDEST_SUBJECT,
        )
        yield TOPICS[topic], [_change(change, width, verbose) for change in changes], most
    yield "New findings", listing(difference.new), ROWS
    yield "Findings that cannot be compared", listing(difference.unmatched), ROWS
    if not quiet:
        yield "Findings that are gone", listing(difference.gone, full=False), ROWS
        yield "Findings of both", listing(difference.standing, full=False), ROWS
        yield (
            "Not compared",
            [[f"{each.subject}: {each.reason}"] for each in difference.unseen],
            ROWS,
        )


def _change(change: Change, width: int, verbose: bool) -> Block:
    absent = "unset" if change.topic == "variable" else "absent"
    before, after = (
        absent if value is None else value or '""' for value in (change.before, change.after)
    )
    if not verbose and change.topic == "variable":
        before, after = (
            value if len(value) <= _VALUE else f"{value[:_VALUE]}..." for value in (before, after)
        )
    values = (
        f"{after}, from another place" if change.before == change.after else f"{before} -> {after}"
    )
    return [f"{change.subject:{width}}  {values}", *change.details]


def _finding(found: Finding, verbose: bool) -> Block:
    title = f"{found.outcome.value.upper()} {found.rule}  {found.subject}" + (
        f"  on {found.host}" if found.host else ""
    )
    return [
        title,
        found.message,
        *(details(found) if verbose else [format_line("fix", found.fix)] * bool(found.fix)),
    ]


def _tally(difference: Difference) -> str:
    failing = sum(found.blocks(difference.strict) for found in difference.standing)
    parts = [
        count(len(difference.changes), "change") if difference.changes else "no change seen",
        count(len(difference.new), "new finding") if difference.new else "no new finding",
        f"{len(difference.gone)} gone" * bool(difference.gone),
        f"{len(difference.unmatched)} that cannot be compared" * bool(difference.unmatched),
        f"{count(failing, 'failure')} that both have" * bool(failing),
    ]
    return ", ".join(filter(None, parts))
