"""Frozen dataclasses to and from plain JSON values.

Annotations are read as text, because Python 3.7 cannot evaluate `tuple[str, ...]` or `str | None`. A field
may be `str`, `int`, `float`, `bool`, a dataclass, enum or Literal type known to the record's module, `X | None`,
`tuple[X, ...]` or `dict[str, X]`. A field that is left out takes its default, so a field added with a default
leaves stored records readable.
"""

from __future__ import annotations

import dataclasses
import sys
from enum import Enum
from functools import lru_cache
from typing import Any, Callable, TypeVar, cast

T = TypeVar("T")
_Reader = Callable[[Any], Any]
_SCALARS: dict[str, tuple[type, ...]] = {
    "str": (str,),
    "int": (int,),
    "float": (int, float),
    "bool": (bool,),
}
_PLAIN = frozenset((str, int, float, bool, type(None)))


class RecordError(ValueError):
    """A JSON value does not have the shape of its record."""


class _Misfit(Exception):
    """Its text is what is wrong. Each record around it puts its field in front, so a sound value pays nothing."""


def encode(value: Any) -> Any:
    kind: Any = type(value)
    if kind in _PLAIN:
        return value
    if isinstance(value, (tuple, list)):
        return [encode(item) for item in value]
    if isinstance(value, dict):
        return {key: encode(item) for key, item in value.items()}
    if dataclasses.is_dataclass(value):
        return {name: encode(getattr(value, name)) for name in _names(kind)}
    return value.value if isinstance(value, Enum) else value


def decode(record: type[T], data: Any) -> T:
    try:
        return cast(T, _record(record, data))
    except _Misfit as misfit:
        raise RecordError(f"{record.__name__}{misfit}") from None


def stored_fields(record: Any) -> list[dataclasses.Field[Any]]:
    """Return the fields of a record, without those whose metadata has `stored: False`."""
    return [field for field in dataclasses.fields(record) if field.metadata.get("stored", True)]


@lru_cache(maxsize=None)
def _names(record: Any) -> tuple[str, ...]:
    return tuple(field.name for field in stored_fields(record))


@lru_cache(maxsize=None)
def _readers(record: Any) -> dict[str, _Reader]:
    names = vars(sys.modules[record.__module__])
    return {field.name: _reader(str(field.type), names) for field in stored_fields(record)}


def _record(record: Any, data: Any) -> Any:
    _expect(data, (dict,))
    values = {}
    for name, read in _readers(record).items():
        if name in data:
            try:
                values[name] = read(data[name])
            except _Misfit as misfit:
                raise _Misfit(f".{name}{misfit}") from None
    try:
        return record(**values)
    except TypeError:
        lacking = [repr(name) for name in _required_names(record) if name not in values]
        raise _Misfit(f" is incomplete: it lacks {' and '.join(lacking)}") from None


def _required_names(record: Any) -> list[str]:
    missing = dataclasses.MISSING
    return [
        field.name
        for field in dataclasses.fields(record)
        if field.default is field.default_factory is missing
    ]


def _reader(annotation: str, names: dict[str, Any]) -> _Reader:
    if annotation.endswith(" | None"):
        present = _reader(annotation[: -len(" | None")], names)
        return lambda data: None if data is None else present(data)
    if annotation == "str":
        return _text
    if annotation in _SCALARS:
        return lambda data: _expect(data, _SCALARS[annotation])
    if annotation.startswith("tuple["):
        item = _reader(annotation[len("tuple[") : -len(", ...]")], names)
        return lambda data: tuple(map(item, _expect(data, (list,))))
    if annotation.startswith("dict["):
        entry = _reader(annotation.partition(", ")[2][:-1], names)
        return lambda data: {key: entry(value) for key, value in _expect(data, (dict,)).items()}
    kind = names[annotation]
    if kind is str or not isinstance(kind, type):
        return _text  # a Literal type, to which a later release may have added a word

    read = _member if issubclass(kind, Enum) else _record
    return lambda data: read(kind, data)


def _text(data: Any) -> Any:
    """A thousand nodes have the same paths, and keep one copy of each."""
    return sys.intern(data) if type(data) is str else _expect(data, (str,))


def _member(kind: Any, data: Any) -> Any:
    try:
        return kind(data)
    except ValueError as error:
        raise _Misfit(f": {error}") from None


def _expect(data: Any, kinds: tuple[type, ...]) -> Any:
    if not isinstance(data, kinds):
        raise _Misfit(f" should be {kinds[-1].__name__}, not {type(data).__name__}")
    return data
