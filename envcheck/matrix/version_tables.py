"""Reads the tables that map names to versions: `[require]`, `[packages]`, `[[allow]]` and `if`."""

import difflib
import re

from packaging.utils import canonicalize_name

from envcheck.core.components.table import BY_NAME, BY_NAME_OR_ALIAS
from envcheck.core.subjects.modules.data import PRGENVS
from envcheck.core.version import Range, RangeError
from envcheck.matrix.location import KeyLocation, suggest_spelling
from envcheck.matrix.model import MODULE_PREFIX, Versions

MAX_RANGE_LENGTH = 500  # characters
DISTRIBUTION_NAME = re.compile(r"[A-Za-z0-9](?:[A-Za-z0-9._-]*[A-Za-z0-9])?")  # PEP 508

_MODULE_NAME = re.compile(r"[^\s:*?\[{}]+")  # with no glob or placeholder
_MODULE_VERSION = re.compile(r"/([0-9]|$)")


def read_components(value: object, location: KeyLocation) -> Versions:
    """Return the range for each component and each loaded environment module that a table names."""
    versions: Versions = {}

    for name, item, entry_location in location.read_entries(value, _read_component_key):
        if name == MODULE_PREFIX:
            versions |= _read_module_table(item, entry_location)
        elif name in BY_NAME and BY_NAME[name].named:
            versions[name] = _read_name_range(item, entry_location)
        else:
            versions[name] = _read_range(item, entry_location)

    return versions


def read_combination(value: object, location: KeyLocation) -> Versions:
    """Return components that must all be as stated. An empty table would match every target."""
    versions = read_components(value, location)
    if not versions:
        raise location.error('names no component; add one, such as cuda = "12"')
    return versions


def read_packages(value: object, location: KeyLocation) -> Versions:
    versions = {}
    for name, item, entry_location in location.read_entries(value, _read_distribution_name):
        versions[name] = _read_range(item, entry_location)
    return versions


def read_component_name(value: object, location: KeyLocation) -> str:
    """Return the proper name of a component, which may be written as any of its aliases."""
    written = location.read_string(value)
    word = written.strip().lower()
    if word in BY_NAME_OR_ALIAS:
        return BY_NAME_OR_ALIAS[word].name

    if written in location.top_keys:
        raise location.misplaced_key_error(written)

    advice = suggest_spelling(written, BY_NAME_OR_ALIAS)
    raise location.error(
        f'unknown component "{written}"; {advice} (Python distributions go in [packages])'
    )


def _read_component_key(key: str, location: KeyLocation) -> str:
    """Return a component's name, a prefixed module name, or `MODULE_PREFIX` for a module table."""
    if key.strip().lower() in ("module", "modules"):
        return MODULE_PREFIX
    if key.startswith(MODULE_PREFIX):
        return _read_module_key(key.removeprefix(MODULE_PREFIX), location)
    return read_component_name(key, location)


def _read_module_table(value: object, location: KeyLocation) -> Versions:
    """Read the nested table that TOML makes of `module.gcc = ">=9"`."""
    if not isinstance(value, dict) or not value:
        raise location.error('name a loaded module and its range: module.gcc = ">=9"')

    versions = {}
    for name, item, entry_location in location.read_entries(value, _read_module_key):
        versions[name] = _read_range(item, entry_location)
    return versions


def _read_module_key(key: str, location: KeyLocation) -> str:
    if not _MODULE_NAME.fullmatch(key) or _MODULE_VERSION.search(key) or not key.isprintable():
        raise location.error(
            'write the name of the module without a version or glob: module.gcc = ">=9"'
        )
    return MODULE_PREFIX + key


def _read_distribution_name(key: str, location: KeyLocation) -> str:
    name = key.strip()
    if not DISTRIBUTION_NAME.fullmatch(name):
        raise location.error(
            'not the name of a distribution; write it as pip lists it: torch = ">=2.6"'
        )
    return canonicalize_name(name)


def _read_range(value: object, location: KeyLocation) -> Range | None:
    """Return a range of versions, or None for "must be absent"."""
    if value is False:
        return None
    if value is True:
        raise location.error('write "*" for any version, or false for "must be absent"')
    if isinstance(value, list):
        raise location.error(
            "expected one range, found a list; for alternatives, give each an [[allow]] row"
        )
    if isinstance(value, dict):
        raise location.error(
            'expected a range, found a table; a name with a dot needs quotes: "zope.event"'
        )

    text = _read_range_text(value, location)
    if len(text) > MAX_RANGE_LENGTH:
        raise location.error(f"a range has at most {MAX_RANGE_LENGTH} characters")

    try:
        return Range.parse(text)
    except RangeError as error:
        raise location.error(str(error)) from None


def _read_name_range(value: object, location: KeyLocation) -> Range | None:
    """Read the range of a component that has names in place of versions, such as a PrgEnv."""
    if value is False:
        return None
    if value is True:
        raise location.error('write "*" for any, or false for "must be absent"')

    text = _read_range_text(value, location)
    try:
        wanted = Range.parse_names(re.sub("(?i)prgenv-", "", text))
    except RangeError as error:
        raise location.error(str(error)) from None

    if "===" not in text:
        for name in (wanted.exact, *wanted.refused):
            if name and name not in PRGENVS:
                _refuse_misspelled_prgenv(name, location)

    return wanted


def _refuse_misspelled_prgenv(name: str, location: KeyLocation) -> None:
    # Sites add suites of their own, so only a near miss of a known name is refused.
    close_matches = difflib.get_close_matches(name, PRGENVS, n=1, cutoff=0.8)
    if close_matches:
        raise location.error(f'did you mean "{close_matches[0]}"? If not, write "==={name}"')


def _read_range_text(value: object, location: KeyLocation) -> str:
    text = location.read_string(value)
    if text.strip().lower() == "false":
        raise location.error('for "must be absent", write false without quotes')
    return text
