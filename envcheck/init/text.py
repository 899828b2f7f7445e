"""A draft as TOML. Values go through the TOML writer, and a comment is always one printable line."""

from collections.abc import Iterator, Sequence

import tomli_w

from envcheck.core.redaction import Redactor
from envcheck.init.draft import Draft
from envcheck.init.lines import MatrixLine
from envcheck.matrix.files import SCHEMA
from envcheck.model.rule_names import HOST_NEEDS
from envcheck.report.text import printable
from envcheck.run.pipeline import Options

_LONGEST_COMMENT = 300
_HEADINGS = {
    "require": 'the copy that loads counts; "2.21" takes any 2.21.x, and ">=2.21,<3" later ones too',
    "allow": "versions alone: under [require], these would ask for more than the target has",
    "packages": "those with GPU extensions",
    "mpi": "",
    "hosts": "the machines that it must work on",
}
_EXAMPLE_HOSTS = {
    "cuda": 'h100 = { gpu = "H100", driver = "580.65.06" }',
    "rocm": 'mi300x = { gpu = "MI300X" }',
}


def as_toml(draft: Draft, name: str, options: Options) -> str:
    redactor = Redactor(options.env)

    def comment(text: str) -> str:
        shown = printable(redactor.text(text))
        return f"# {shown[:_LONGEST_COMMENT]}{'...' * (len(shown) > _LONGEST_COMMENT)}".rstrip()

    def block(lines: Sequence[MatrixLine]) -> Iterator[str]:
        pairs = [_pair(line.key, line.value) for line in lines]
        width = max((len(pair) for pair in pairs if len(pair) <= 32), default=0)
        for line, pair in zip(lines, pairs, strict=True):
            text = (
                f"{pair:{width}}  {comment(line.comment)}"
                if line.comment not in ("", line.value)
                else pair
            )
            yield text if line.active else f"# {text}"

    own = [MatrixLine("", "schema", SCHEMA)]
    if len(options.matrix) == 1:
        own.append(MatrixLine("", "extends", options.matrix[0]))
    elif options.matrix:
        own.append(MatrixLine("", "extends", list(options.matrix)))

    rows = [
        *map(comment, _header(draft, name, options)),
        *block([*own, *(e for e in draft.lines if not e.table)]),
    ]
    for table, about in _HEADINGS.items():
        if lines := [line for line in draft.lines if line.table == table]:
            heading = "[[allow]]" if table == "allow" else f"[{table}]"
            rows += ["", heading + (f"  {comment(about)}" if about else ""), *block(lines)]
    if advice := list(_about_hosts(draft)):
        rows += ["", *map(comment, advice)]
    return "\n".join(rows) + "\n"


def _header(draft: Draft, name: str, options: Options) -> Iterator[str]:
    yield f"Written by `envcheck init` from {name}, at tier {draft.facts.tier}."
    given = [*(f"--env {key}" for key in options.env), *(["--python"] if options.python else [])]
    if given:
        yield f"Validate with the same {', '.join(given)}."
    if draft.report.verdict != "pass":
        yield "THAT TARGET FAILS, so a version below may be the fault. Mend it, and run `envcheck init` again."


def _about_hosts(draft: Draft) -> Iterator[str]:
    needs = {
        found.subject: found.evidence for found in draft.report.findings if found.rule == HOST_NEEDS
    }
    if needs:
        yield "Declare your machines, for a verdict on each. The target needs:"
        yield from (f"  {text}" for evidence in needs.values() for text in evidence)
        yield "[hosts]"
        yield from (example for stack, example in _EXAMPLE_HOSTS.items() if stack in needs)


def _pair(key: str, value: object) -> str:
    return f"{tomli_w.dumps({key: 0}).rpartition(' = ')[0]} = {_inline(value)}"


def _inline(value: object) -> str:
    """The writer gives each element a line of its own."""
    if isinstance(value, list):
        return f"[{', '.join(map(_inline, value))}]"
    if isinstance(value, dict):
        return f"{{ {', '.join(_pair(*entry) for entry in value.items())} }}"
    return tomli_w.dumps({"key": value}).removeprefix("key = ").rstrip("\n")
