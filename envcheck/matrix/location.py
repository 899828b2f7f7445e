"""Where in a matrix a value stands, so that every error names the file and the key."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TypeVar

from envcheck.errors import UsageError

T = TypeVar("T")
Word = TypeVar("Word", bound=str)


def _strip_key(key: str, location: KeyLocation) -> str:
    return key.strip()


@dataclass(frozen=True)
class KeyLocation:
    """One key of one file. Its readers check a value from there, and raise UsageError."""

    file: str
    key: str = ""  # such as when[2].require.cuda; lists count from 1
    rules: Collection[str] | None = None  # what a waiver may name; None is anything
    top_keys: Collection[str] = ()  # those that belong above the first [table]

    @property
    def label(self) -> str:
        return f"{self.file}: {self.key}"

    def at(self, key: str) -> KeyLocation:
        """Return the location of a key inside the table that stands here."""
        if self.key:
            key = f"{self.key}.{key}"
        return replace(self, key=key)

    def error(self, problem: str) -> UsageError:
        return UsageError(f"{self.label}: {problem}")

    def unknown_word_error(self, kind: str, word: str, known: Collection[str]) -> UsageError:
        return self.error(f'unknown {kind} "{word}"; {suggest_spelling(word, known)}')

    def misplaced_key_error(self, key: str) -> UsageError:
        return self.error(f'"{key}" is not allowed here; move it above the first [table]')

    def read_string(self, value: object) -> str:
        if isinstance(value, str):
            return value
        if isinstance(value, list | dict | bool):
            raise self.error(f"expected a string, found {_describe_value(value)}")
        raise self.error(f'expected a string; write "{value}", in quotes')

    def read_choice(self, value: object, kind: str, known: Collection[Word]) -> Word:
        """Return the known word that the value spells, in any case."""
        word = self.read_string(value).strip().lower()
        for choice in known:
            if choice == word:
                return choice

        raise self.unknown_word_error(kind, word, known)

    def read_flag(self, value: object) -> bool:
        if not isinstance(value, bool):
            raise self.error("expected true or false, without quotes")
        return value

    def read_list(
        self, value: object, read_item: Callable[[object, KeyLocation], T]
    ) -> tuple[T, ...]:
        if not isinstance(value, list):
            raise self.error(
                f"expected a list, found {_describe_value(value)}{_advise_on_list(value)}"
            )

        items = []
        for number, item in enumerate(value, start=1):
            item_location = replace(self, key=f"{self.key}[{number}]")
            items.append(read_item(item, item_location))
        return tuple(items)

    def read_entries(
        self, value: object, read_key: Callable[[str, KeyLocation], str] = _strip_key
    ) -> Iterator[tuple[str, object, KeyLocation]]:
        """Yield the key, value and location of each entry of a table.

        `read_key` returns a key's proper spelling. Two keys that mean the same are refused.
        """
        if not isinstance(value, dict):
            raise self.error(f"expected a table, found {_describe_value(value)}")

        first_spellings: dict[str, str] = {}
        for key, item in value.items():
            location = self.at(key)
            if self.key and key in self.top_keys and isinstance(item, list):
                raise location.misplaced_key_error(key)

            proper_key = read_key(key, location)
            first_spelling = first_spellings.setdefault(proper_key, key)
            if first_spelling != key:
                raise location.error(f'means the same as "{first_spelling}"; keep one of them')

            yield proper_key, item, location

    def read_fields(self, value: object, known: Collection[str]) -> dict[str, object]:
        """Return a table that may have the known keys and no others.

        They may be written in any case, and with hyphens for underscores.
        """

        def read_key(key: str, location: KeyLocation) -> str:
            proper_key = key.strip().lower().replace("-", "_")
            if proper_key in known:
                return proper_key
            if key in self.top_keys:
                raise location.misplaced_key_error(key)
            raise location.unknown_word_error("key", key, known)

        # A known key may share its name with a top-level one, so only `read_key` looks for those.
        entries = replace(self, top_keys=()).read_entries(value, read_key)
        return {key: item for key, item, _ in entries}

    def read_optional(
        self, table: Mapping[str, object], key: str, read: Callable[[object, KeyLocation], T]
    ) -> T | None:
        """Read one key of the table that stands here, or return None if it is left out."""
        if key not in table:
            return None
        return read(table[key], self.at(key))


def suggest_spelling(word: str, known: Collection[str]) -> str:
    """Return advice that names the likely spelling of a word, or else all that it could be."""
    close_matches = difflib.get_close_matches(word.lower(), known, n=1)
    if close_matches:
        return f'did you mean "{close_matches[0]}"?'
    return f"expected one of: {', '.join(sorted(known))}"


def _advise_on_list(value: object) -> str:
    """Return how to write this value as a list, as the end of a message."""
    if isinstance(value, dict):
        return "; a list of tables has [[double brackets]]"
    if isinstance(value, str):
        words = ", ".join(f'"{word.strip()}"' for word in value.split(","))
        return f"; write [{words}]"
    return ""


def _describe_value(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str):
        return f'the string "{value}"'
    if isinstance(value, dict):
        return "a table"
    if isinstance(value, list):
        return "a list"
    return str(value)
