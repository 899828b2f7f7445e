"""`[[check]]`, a user's own command, and `[[reference]]`, which holds a measured figure to a value."""

import math
import re
import shlex

from envcheck.core.plan import TIERS, Check
from envcheck.matrix.figures import FIGURES
from envcheck.matrix.model import Matrix, Reference
from envcheck.matrix.place import KeyLocation

MAX_SECONDS = 86400


def read_check(value: object, place: KeyLocation) -> Check:
    table = place.fields(
        value, ("name", "run", "tier", "timeout", "find", "forbid", "distinct", "figures")
    )
    for key in ("name", "run"):
        if not table.get(key):
            raise place.at(key).error("missing; a check needs a name, and a command to run")
    tier = place.at("tier").choice(table.get("tier", "exec"), "tier for a command", TIERS[1:])
    timeout = _number(table["timeout"], place.at("timeout")) if "timeout" in table else None
    if timeout is not None and not 0 < timeout <= MAX_SECONDS:
        raise place.at("timeout").error(f"expected seconds, above 0 and up to {MAX_SECONDS}")
    figures = place.at("figures").entries(table.get("figures", {}), lambda key, _: key.strip())
    return Check(
        name=place.at("name").text(table["name"]).strip(),
        argv=_command(table["run"], place.at("run")),
        tier=tier,
        timeout=timeout,
        find=_patterns(table.get("find", []), place.at("find")),
        forbid=_patterns(table.get("forbid", []), place.at("forbid")),
        distinct=_pattern(table["distinct"], place.at("distinct"), groups=1)
        if "distinct" in table
        else None,
        figures={name: _pattern(item, at, groups=1) for name, item, at in figures},
    )


def read_reference(value: object, place: KeyLocation) -> Reference:
    table = place.fields(value, ("figure", "value", "tolerance", "below", "above", "host"))
    for key in ("figure", "value"):
        if key not in table:
            raise place.at(key).error("missing; a reference needs a figure and a value")
    sides = {
        side: key for side in ("below", "above") for key in ("tolerance", side) if key in table
    }
    if not sides:
        raise place.error('no tolerance; add below = "10%", above, or tolerance for both')
    expected = _number(table["value"], place.at("value"))
    slack = {side: _slack(table[key], expected, place.at(key)) for side, key in sides.items()}
    return Reference(
        figure=place.at("figure").text(table["figure"]).strip(),
        value=expected,
        lowest=expected - slack["below"] if "below" in slack else None,
        highest=expected + slack["above"] if "above" in slack else None,
        host=place.at("host").text(table["host"]).strip() if "host" in table else None,
        source=f"{place.file}: {place.key}",
    )


def check_names(matrix: Matrix) -> None:
    """A reference may name what another file of the matrix declares, so this comes after all are read."""
    figures = [*FIGURES, *(name for check in matrix.check for name in check.figures)]
    for name in (name for name in figures if figures.count(name) > 1):
        raise KeyLocation(matrix.name, "check").error(f'two figures are named "{name}"; rename one')
    for reference in matrix.reference:
        place = KeyLocation(*reference.source.rsplit(": ", 1))
        if reference.figure not in figures:
            raise place.at("figure").unknown("figure", reference.figure, figures)
        if reference.host is not None and reference.host not in matrix.hosts:
            raise place.at("host").error(
                f"there is no [hosts.{reference.host}]; declare it, with its gpu or nodes"
            )


def _command(value: object, place: KeyLocation) -> tuple[str, ...]:
    if not isinstance(value, str):
        return place.items(value, lambda word, at: at.text(word))
    try:
        lexer = shlex.shlex(value, punctuation_chars=True)
        lexer.whitespace_split = True
        needs_shell = any(word[0] in "();<>|&$`" for word in lexer)
        words = shlex.split(value)
    except ValueError as error:
        raise place.error(f"{str(error).lower()}; write it as a list of words") from None
    if needs_shell or not words:
        raise place.error(f'it is not run by a shell; write ["sh", "-c", {value!r}]')
    return tuple(words)


def _patterns(value: object, place: KeyLocation) -> tuple[str, ...]:
    return place.items([value] if isinstance(value, str) else value, _pattern)


def _pattern(value: object, place: KeyLocation, groups: int | None = None) -> str:
    try:
        compiled = re.compile(place.text(value))
    except (re.error, OverflowError, RecursionError) as error:
        raise place.error(f"not a regular expression: {error}") from None
    if groups is not None and compiled.groups != groups:
        raise place.error(r"expected exactly one group, as in 'images/s: (\S+)'")
    return compiled.pattern


def _number(value: object, place: KeyLocation) -> float:
    try:
        number = math.nan if isinstance(value, bool) else float(str(value))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise place.error("expected a number")
    return number


def _slack(value: object, expected: float, place: KeyLocation) -> float:
    """A bare 0.1 could mean a tenth or 0.1 of the unit, so a share must be written as a percentage."""
    found = (
        re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) *%", value.strip()) if isinstance(value, str) else None
    )
    if found is None:
        raise place.error('expected a percentage in quotes, such as "10%"')
    return abs(expected) * float(found[1]) / 100
