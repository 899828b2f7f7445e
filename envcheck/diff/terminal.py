"""Shows a difference on one screen."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rich.console import Console
from rich.text import Text

from envcheck.core.findings import Finding, format_line
from envcheck.diff.model import TOPIC_TITLES, Change, Difference
from envcheck.model.report import InspectedTarget
from envcheck.model.wording import format_count
from envcheck.report.text import format_details, printable

_MAX_FIRST_SECTION_ROWS = 6  # the first section holds the likeliest cause
_MAX_ROWS = 3  # of any other section
_MAX_VALUE_LENGTH = 60
_MAX_SUBJECT_WIDTH = 32
_SHORT_ID_LENGTH = 12

Row = list[str]  # a line, and the lines that are indented below it


class _Section(NamedTuple):
    title: str
    rows: list[Row]
    max_rows: int = _MAX_ROWS  # without --verbose


def show_difference(
    out: Console, difference: Difference, verbose: bool = False, quiet: bool = False
) -> None:
    """Print the changes, the findings and the verdict. `quiet` leaves only what fails the run."""
    if quiet:
        sections = _make_quiet_sections(difference, verbose)
    else:
        before = _format_target(difference.before)
        after = _format_target(difference.after)
        out.print(f"{before} -> {after}\n", style="bold")
        sections = _make_sections(difference, verbose)

    for section in sections:
        if section.rows:
            _show_section(out, section, verbose)

    verdict = ("FAIL", "bold red") if difference.exit_status else ("PASS", "bold green")
    out.print(Text.assemble(verdict, f"  {_format_counts(difference)}"))


def _show_section(out: Console, section: _Section, verbose: bool) -> None:
    # A single extra row is shown, as saying "and 1 more" would take a line too.
    shown_rows = section.rows
    if not verbose and len(section.rows) > section.max_rows + 1:
        shown_rows = section.rows[: section.max_rows]

    out.print(section.title, style="bold")
    for first_line, *further_lines in shown_rows:
        lines = [f"  {printable(first_line)}".rstrip()]
        lines.extend(f"    {printable(line)}" for line in further_lines)
        out.print("\n".join(lines))

    hidden_count = len(section.rows) - len(shown_rows)
    if hidden_count:
        out.print(f"  and {hidden_count} more; -v lists all", style="dim")
    out.print()


def _make_sections(difference: Difference, verbose: bool) -> Iterator[_Section]:
    yield from _make_change_sections(difference.changes, verbose)
    yield from _make_verdict_sections(difference.new, difference.unmatched, verbose)

    yield _Section("Findings that are gone", _format_briefly(difference.gone, verbose))
    yield _Section("Findings in both", _format_briefly(difference.standing, verbose))

    rows = [[f"{item.subject}: {item.reason}"] for item in difference.not_compared]
    yield _Section("Not compared", rows)


def _make_quiet_sections(difference: Difference, verbose: bool) -> Iterator[_Section]:
    new = [finding for finding in difference.new if finding.blocks(difference.strict)]
    unmatched = [finding for finding in difference.unmatched if finding.blocks(difference.strict)]
    return _make_verdict_sections(new, unmatched, verbose)


def _make_verdict_sections(
    new: Sequence[Finding], unmatched: Sequence[Finding], verbose: bool
) -> Iterator[_Section]:
    """Yield the sections of the findings that decide the exit status."""
    for title, findings in (("New findings", new), ("Findings that cannot be compared", unmatched)):
        yield _Section(title, [_format_finding(finding, verbose) for finding in findings])


def _make_change_sections(changes: Sequence[Change], verbose: bool) -> Iterator[_Section]:
    """Yield a section for each topic, in the order of the changes."""
    changes_by_topic: dict[str, list[Change]] = {}
    for change in changes:
        changes_by_topic.setdefault(change.topic, []).append(change)

    max_rows = _MAX_FIRST_SECTION_ROWS
    for topic, topic_changes in changes_by_topic.items():
        visible_changes = topic_changes if verbose else topic_changes[: max_rows + 1]
        longest_subject = max(len(change.subject) for change in visible_changes)
        width = min(longest_subject, _MAX_SUBJECT_WIDTH)

        rows = [_format_change(change, width, verbose) for change in topic_changes]
        yield _Section(TOPIC_TITLES[topic], rows, max_rows)
        max_rows = _MAX_ROWS


def _format_target(target: InspectedTarget) -> str:
    notes = []

    short_id = (target.id or "").removeprefix("sha256:")[:_SHORT_ID_LENGTH]
    if short_id:
        notes.append(short_id)
    if target.facts:
        notes.append(f"tier {target.facts.tier}")

    return printable(f"{target.name} ({', '.join(notes)})")


def _format_change(change: Change, width: int, verbose: bool) -> Row:
    before = _format_value(change.before, change.topic, verbose)
    after = _format_value(change.after, change.topic, verbose)

    if change.before == change.after:
        values = f"{after}, from a different location"
    else:
        values = f"{before} -> {after}"

    return [f"{change.subject:{width}}  {values}", *change.details]


def _format_value(value: str | None, topic: str, verbose: bool) -> str:
    if value is None:
        return "unset" if topic == "variable" else "absent"
    if topic == "variable" and not verbose and len(value) > _MAX_VALUE_LENGTH:
        return f"{value[:_MAX_VALUE_LENGTH]}..."
    return value or '""'


def _format_briefly(findings: Sequence[Finding], verbose: bool) -> list[Row]:
    """Return a row for each finding, which without `verbose` is its title alone."""
    if verbose:
        return [_format_finding(finding, verbose) for finding in findings]
    return [[_format_title(finding)] for finding in findings]


def _format_finding(finding: Finding, verbose: bool) -> Row:
    row = [_format_title(finding), finding.message]
    if verbose:
        row.extend(format_details(finding))
    elif finding.fix:
        row.append(format_line("fix", finding.fix))
    return row


def _format_title(finding: Finding) -> str:
    title = f"{finding.outcome.value.upper()} {finding.rule}  {finding.subject}"
    if finding.host:
        title += f"  on {finding.host}"
    return title


def _format_counts(difference: Difference) -> str:
    parts = [
        format_count(len(difference.changes), "change") if difference.changes else "no change seen",
        format_count(len(difference.new), "new finding") if difference.new else "no new finding",
    ]

    if difference.gone:
        parts.append(f"{len(difference.gone)} gone")
    if difference.unmatched:
        parts.append(f"{len(difference.unmatched)} that cannot be compared")

    shared_failures = sum(finding.blocks(difference.strict) for finding in difference.standing)
    if shared_failures:
        parts.append(f"{format_count(shared_failures, 'failure')} that both have")

    return ", ".join(parts)
