"""Writes a draft as TOML.

Values go through the TOML writer, and a comment is always one printable line.
"""

from collections.abc import Iterator, Sequence

import tomli_w

from envcheck.core.redaction import Redactor
from envcheck.init.draft import Draft
from envcheck.init.lines import TOP_LEVEL, MatrixLine
from envcheck.matrix.files import SCHEMA
from envcheck.model.rule_names import HOST_NEEDS
from envcheck.report.text import printable
from envcheck.run.options import Options

_MAX_COMMENT_LENGTH = 300
_MAX_ALIGNED_WIDTH = 32  # a longer assignment does not push the other lines' comments to the right

# The tables in the order in which they are written, each with the comment on its heading
_TABLE_COMMENTS = {
    "job": "what runs",
    "require": (
        'the copy that loads is checked; "2.21" matches any 2.21.x, and ">=2.21,<3" later ones too'
    ),
    "allow": "versions alone: under [require], these would ask for more than the target has",
    "packages": "those with GPU extensions",
    "mpi": "",
    "hosts": "the machines that it must work on",
}
_EXAMPLE_HOSTS = {
    "cuda": 'h100 = { gpu = "H100", driver = "580.65.06" }',
    "rocm": 'mi300x = { gpu = "MI300X" }',
}


def render_toml(draft: Draft, name: str, options: Options) -> str:
    """Return the text of the matrix that was drafted from the target `name`."""
    redactor = Redactor(options.env)
    output = [_format_comment(text, redactor) for text in _make_header(draft, name, options)]

    top_level_lines = _make_first_lines(options) + _select_lines(draft, TOP_LEVEL)
    output.extend(_format_lines(top_level_lines, redactor))

    for table in _TABLE_COMMENTS:
        lines = _select_lines(draft, table)
        if lines:
            output.append("")
            output.append(_format_heading(table, redactor))
            output.extend(_format_lines(lines, redactor))

    advice = list(_advise_on_hosts(draft))
    if advice:
        output.append("")
        output.extend(_format_comment(text, redactor) for text in advice)

    return "\n".join(output) + "\n"


def _select_lines(draft: Draft, table: str) -> list[MatrixLine]:
    return [line for line in draft.lines if line.table == table]


def _make_header(draft: Draft, name: str, options: Options) -> Iterator[str]:
    yield f"Written by `envcheck init` from {name}, at tier {draft.facts.tier}."

    given_options = [f"--env {key}" for key in options.env]
    if given_options:
        yield f"Validate with the same {', '.join(given_options)}."

    if draft.report.verdict != "pass":
        yield (
            "THAT TARGET FAILS, so a version below may be the cause. "
            "Fix it, then run `envcheck init` again."
        )


def _make_first_lines(options: Options) -> list[MatrixLine]:
    lines = [MatrixLine(TOP_LEVEL, "schema", SCHEMA)]
    if len(options.matrix) == 1:
        lines.append(MatrixLine(TOP_LEVEL, "extends", options.matrix[0]))
    elif options.matrix:
        lines.append(MatrixLine(TOP_LEVEL, "extends", list(options.matrix)))
    return lines


def _advise_on_hosts(draft: Draft) -> Iterator[str]:
    """Yield what the target needs of a host, with an example of `[hosts]` to uncomment."""
    needs_by_stack = {}
    for finding in draft.report.findings:
        if finding.rule == HOST_NEEDS:
            needs_by_stack[finding.subject] = finding.evidence

    if not needs_by_stack:
        return

    yield "Declare your machines, for a verdict on each. The target needs:"
    for needs in needs_by_stack.values():
        for need in needs:
            yield f"  {need}"

    yield "[hosts]"
    for stack, example in _EXAMPLE_HOSTS.items():
        if stack in needs_by_stack:
            yield example


def _format_heading(table: str, redactor: Redactor) -> str:
    heading = "[[allow]]" if table == "allow" else f"[{table}]"

    comment = _TABLE_COMMENTS[table]
    if comment:
        heading += f"  {_format_comment(comment, redactor)}"
    return heading


def _format_lines(lines: Sequence[MatrixLine], redactor: Redactor) -> Iterator[str]:
    """Yield the lines of one table, with their comments aligned."""
    assignments = [_format_assignment(line.key, line.value) for line in lines]
    width = max((len(text) for text in assignments if len(text) <= _MAX_ALIGNED_WIDTH), default=0)

    for line, text in zip(lines, assignments, strict=True):
        if line.comment and line.comment != line.value:
            text = f"{text:{width}}  {_format_comment(line.comment, redactor)}"
        if not line.active:
            text = f"# {text}"
        yield text


def _format_comment(text: str, redactor: Redactor) -> str:
    text = printable(redactor.text(text))
    if len(text) > _MAX_COMMENT_LENGTH:
        text = f"{text[:_MAX_COMMENT_LENGTH]}..."
    return f"# {text}".rstrip()


def _format_assignment(key: str, value: object) -> str:
    quoted_key = tomli_w.dumps({key: 0}).rpartition(" = ")[0]
    return f"{quoted_key} = {_format_inline(value)}"


def _format_inline(value: object) -> str:
    """Return a value on one line, where the TOML writer would give each element its own."""
    if isinstance(value, list):
        elements = ", ".join(map(_format_inline, value))
        return f"[{elements}]"

    if isinstance(value, dict):
        assignments = ", ".join(_format_assignment(key, item) for key, item in value.items())
        return f"{{ {assignments} }}"

    return tomli_w.dumps({"key": value}).removeprefix("key = ").rstrip("\n")
