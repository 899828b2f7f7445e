"""Where in a matrix a value stands, so that every complaint names the file and the key."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from typing import TypeVar

from envcheck.errors import UsageError

T = TypeVar("T")
Word = TypeVar("Word", bound=str)


@dataclass(frozen=True)
class KeyLocation:
    file: str
    key: str = ""  # such as when[2].require.cuda; lists count from 1
    rules: Collection[str] | None = None  # what a waiver may name; None is anything
    top_keys: Collection[str] = ()

    def at(self, key: str) -> KeyLocation:
        return replace(self, key=f"{self.key}.{key}" if self.key else key)

    def error(self, problem: str) -> UsageError:
        return UsageError(f"{self.file}: {self.key}: {problem}")

    def unknown(self, kind: str, word: str, known: Collection[str]) -> UsageError:
        return self.error(f'unknown {kind} "{word}"; {suggest(word, known)}')

    def misplaced(self, key: str) -> UsageError:
        return self.error(f'"{key}" cannot stand here; move it above the first [table]')

    def text(self, value: object) -> str:
        if isinstance(value, str):
            return value
        if isinstance(value, list | dict | bool):
            raise self.error(f"expected a string, found {_kind(value)}")
        raise self.error(f'expected a string; write "{value}", in quotes')

    def choice(self, value: object, kind: str, known: Collection[Word]) -> Word:
        """One of these words, in any case."""
        word = self.text(value).strip().lower()
        for choice in known:
            if choice == word:
                return choice

        raise self.unknown(kind, word, known)

    def flag(self, value: object) -> bool:
        if not isinstance(value, bool):
            raise self.error("expected true or false, without quotes")
        return value

    def items(self, value: object, read: Callable[[object, KeyLocation], T]) -> tuple[T, ...]:
        if not isinstance(value, list):
            raise self.error(f"expected a list, found {_kind(value)}{self._as_list(value)}")
        return tuple(
            read(item, replace(self, key=f"{self.key}[{n}]")) for n, item in enumerate(value, 1)
        )

    def entries(
        self, value: object, name: Callable[[str, KeyLocation], str]
    ) -> Iterator[tuple[str, object, KeyLocation]]:
        """The entries of a table, each under the spelling that `name` gives its key."""
        if not isinstance(value, dict):
            raise self.error(f"expected a table, found {_kind(value)}")
        seen: dict[str, str] = {}
        for key, item in value.items():
            place = self.at(key)
            if self.key and key in self.top_keys and isinstance(item, list):
                raise place.misplaced(key)
            proper = name(key, place)
            if seen.setdefault(proper, key) != key:
                raise place.error(f'means the same as "{seen[proper]}"; keep one of them')
            yield proper, item, place

    def fields(self, value: object, known: Collection[str]) -> dict[str, object]:
        """A table that may have these keys, in any case and with hyphens for underscores, and no others."""

        def name(key: str, place: KeyLocation) -> str:
            spelt = key.strip().lower().replace("-", "_")
            if spelt in known:
                return spelt
            if key in self.top_keys:
                raise place.misplaced(key)
            raise place.unknown("key", key, known)

        return {key: item for key, item, _ in replace(self, top_keys=()).entries(value, name)}

    def _as_list(self, value: object) -> str:
        if isinstance(value, dict):
            return "; a list of tables has [[double brackets]]"
        if isinstance(value, str):
            return "; write [{}]".format(
                ", ".join(f'"{word.strip()}"' for word in value.split(","))
            )
        return ""


def suggest(word: str, known: Collection[str]) -> str:
    """The likely spelling of a word, or else all that it could be."""
    close = difflib.get_close_matches(word.lower(), known, n=1)
    return (
        f'did you mean "{close[0]}"?' if close else f"expected one of: {', '.join(sorted(known))}"
    )


def _kind(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str):
        return f'the string "{value}"'
    return (
        "a table"
        if isinstance(value, dict)
        else "a list"
        if isinstance(value, list)
        else str(value)
    )
