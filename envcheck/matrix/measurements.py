"""Reads `[[check]]`, a user's own command, and `[[reference]]`, the value expected of a figure."""

import math
import re
import shlex

from envcheck.core.plan import TIERS, Check
from envcheck.matrix.figures import FIGURES
from envcheck.matrix.location import KeyLocation
from envcheck.matrix.model import Matrix, Reference
from envcheck.matrix.simple_values import read_string, read_stripped

MAX_CHECK_TIMEOUT = 86400  # seconds

_CHECK_KEYS = ("name", "run", "tier", "timeout", "find", "forbid", "distinct", "figures")
_REFERENCE_KEYS = ("figure", "value", "tolerance", "below", "above", "host")
_COMMAND_TIERS = TIERS[1:]  # tier static runs nothing
_SHELL_CHARACTERS = "();<>|&$`"
_PERCENTAGE = re.compile(r"([0-9]+(?:\.[0-9]+)?) *%")


def read_check(value: object, location: KeyLocation) -> Check:
    table = location.read_fields(value, _CHECK_KEYS)
    for key in ("name", "run"):
        if not table.get(key):
            raise location.at(key).error("missing; a check needs a name, and a command to run")

    written_tier = table.get("tier", "exec")
    return Check(
        tier=location.at("tier").read_choice(written_tier, "tier for a command", _COMMAND_TIERS),
        timeout=location.read_optional(table, "timeout", _read_timeout),
        name=read_stripped(table["name"], location.at("name")),
        argv=_read_command(table["run"], location.at("run")),
        find=_read_patterns(table.get("find", []), location.at("find")),
        forbid=_read_patterns(table.get("forbid", []), location.at("forbid")),
        distinct=location.read_optional(table, "distinct", _read_capturing_pattern),
        figures=_read_figure_patterns(table.get("figures", {}), location.at("figures")),
    )


def read_reference(value: object, location: KeyLocation) -> Reference:
    table = location.read_fields(value, _REFERENCE_KEYS)
    for key in ("figure", "value"):
        if key not in table:
            raise location.at(key).error("missing; a reference needs a figure and a value")
    if table.keys().isdisjoint(("tolerance", "below", "above")):
        raise location.error('no tolerance; add below = "10%", above, or tolerance for both')

    expected = _read_number(table["value"], location.at("value"))
    margin_below = _read_margin(table, "below", expected, location)
    margin_above = _read_margin(table, "above", expected, location)

    return Reference(
        figure=read_stripped(table["figure"], location.at("figure")),
        value=expected,
        lowest=None if margin_below is None else expected - margin_below,
        highest=None if margin_above is None else expected + margin_above,
        host=location.read_optional(table, "host", read_stripped),
        source=location.label,
    )


def check_figure_names(matrix: Matrix) -> None:
    """Refuse two figures with one name, and a reference to an unknown figure or host.

    A reference may name what another file declares, so call this after all files are read.
    """
    figures = list(FIGURES)
    for check in matrix.check:
        figures.extend(check.figures)

    for name in figures:
        if figures.count(name) > 1:
            location = KeyLocation(matrix.name, "check")
            raise location.error(f'two figures are named "{name}"; rename one')

    for reference in matrix.reference:
        location = KeyLocation(*reference.source.rsplit(": ", 1))
        if reference.figure not in figures:
            raise location.at("figure").unknown_word_error("figure", reference.figure, figures)
        if reference.host is not None and reference.host not in matrix.hosts:
            raise location.at("host").error(
                f"there is no [hosts.{reference.host}]; declare it, with its gpu or nodes"
            )


def _read_timeout(value: object, location: KeyLocation) -> float:
    timeout = _read_number(value, location)
    if not 0 < timeout <= MAX_CHECK_TIMEOUT:
        raise location.error(f"expected seconds, above 0 and up to {MAX_CHECK_TIMEOUT}")
    return timeout


def _read_command(value: object, location: KeyLocation) -> tuple[str, ...]:
    """Return the words of a command that is written as a list, or as a line that needs no shell."""
    if not isinstance(value, str):
        return location.read_list(value, read_string)

    lexer = shlex.shlex(value, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        needs_shell = any(word[0] in _SHELL_CHARACTERS for word in lexer)
        words = shlex.split(value)
    except ValueError as error:
        raise location.error(f"{str(error).lower()}; write it as a list of words") from None

    if needs_shell or not words:
        raise location.error(f'it is not run by a shell; write ["sh", "-c", {value!r}]')
    return tuple(words)


def _read_figure_patterns(value: object, location: KeyLocation) -> dict[str, str]:
    patterns = {}
    for name, item, entry_location in location.read_entries(value):
        patterns[name] = _read_capturing_pattern(item, entry_location)
    return patterns


def _read_patterns(value: object, location: KeyLocation) -> tuple[str, ...]:
    if isinstance(value, str):
        value = [value]
    return tuple(compiled.pattern for compiled in location.read_list(value, _compile_pattern))


def _read_capturing_pattern(value: object, location: KeyLocation) -> str:
    compiled = _compile_pattern(value, location)
    if compiled.groups != 1:
        raise location.error(r"expected exactly one group, as in 'images/s: (\S+)'")
    return compiled.pattern


def _compile_pattern(value: object, location: KeyLocation) -> re.Pattern[str]:
    try:
        return re.compile(location.read_string(value))
    except (re.error, OverflowError, RecursionError) as error:
        raise location.error(f"not a regular expression: {error}") from None


def _read_number(value: object, location: KeyLocation) -> float:
    try:
        number = float(str(value))
    except ValueError:
        number = math.nan

    if not math.isfinite(number):
        raise location.error("expected a number")
    return number


def _read_margin(
    table: dict[str, object], side: str, expected: float, location: KeyLocation
) -> float | None:
    """Return how far a figure may lie "below" or "above" the expected value. None is no limit."""
    key = side if side in table else "tolerance"
    percentage = location.read_optional(table, key, _read_percentage)
    if percentage is None:
        return None
    return abs(expected) * percentage / 100


def _read_percentage(value: object, location: KeyLocation) -> float:
    # A bare 0.1 could mean a tenth or 0.1 of the unit, so the sign is required.
    if isinstance(value, str):
        match = _PERCENTAGE.fullmatch(value.strip())
        if match:
            return float(match[1])

    raise location.error('expected a percentage in quotes, such as "10%"')
