"""A matrix as one table, with `extends` resolved.

The entries are those that the files wrote, and the loaded `Matrix` says which of them survive. So nothing here
knows how a key is read or inherited, and a new key is printed with no further work.
"""

from collections.abc import Collection, Iterator
from typing import Any

import tomli_w

from envcheck.errors import UsageError
from envcheck.matrix import files
from envcheck.matrix.hosts import release_name
from envcheck.matrix.keys import KEYS
from envcheck.matrix.model import MODULE, Vendor
from envcheck.matrix.place import KeyLocation

Written = list[tuple[Any, KeyLocation]]  # the values that one key has in each file, bases first


def resolved(name_or_path: str, rules: Collection[str] | None = None) -> str:
    """TOML that loads to an equal matrix. Raises UsageError."""
    layers = files.layers(name_or_path, rules=rules)
    matrix = files.merged(name_or_path, layers)
    table = {}
    for name in KEYS:
        written = [(layer[name], place.at(name)) for layer, place in layers if name in layer]
        if written:
            table[name] = _surviving(name, getattr(matrix, name), written)
    if files.merged(name_or_path, [(table, KeyLocation(name_or_path))]) != matrix:
        raise UsageError(
            f"{name_or_path}: its files cannot be merged into one. Please report this, with the files."
        )
    return tomli_w.dumps({"schema": files.SCHEMA, **table})


def _surviving(name: str, final: object, written: Written) -> object:
    read = KEYS[name].read
    if isinstance(final, Vendor):
        return _vendor(written)
    if isinstance(final, dict):
        entries = {
            key: item
            for value, at in written
            for each in value.items()
            for key, item in _keyed(name, each, at)
        }
        return {key: entries[key] for key in final}
    if isinstance(final, tuple) and all(isinstance(value, list) for value, _ in written):
        items = [(read([item], at)[0], item) for value, at in written for item in value]
        return [
            next(item for meaning, item in reversed(items) if meaning == kept) for kept in final
        ]
    return written[-1][0]


def _keyed(name: str, entry: tuple[str, Any], place: KeyLocation) -> Iterator[tuple[str, Any]]:
    """An entry under its proper spelling. `module = { gcc = "9", pgi = "20" }` is two."""
    key, item = entry
    keys = list(KEYS[name].read({key: item}, place))
    is_group = name == "require" and keys[0].startswith(MODULE) and isinstance(item, dict)
    return zip(keys, item.values() if is_group else [item], strict=True)


def _row_name(kind: str, key: str) -> str:
    return release_name(key) if kind.strip().lower() == "cuda" else key.strip()


def _vendor(written: Written) -> dict[str, dict[str, Any]]:
    merged: dict[str, dict[str, Any]] = {}
    for value, _ in reversed(written):
        for kind, rows in value.items():
            for key, row in rows.items():
                merged.setdefault(kind.strip().lower(), {}).setdefault(_row_name(kind, key), row)
    return merged
