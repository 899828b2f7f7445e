"""Frozen dataclasses to and from plain JSON values.

Annotations are read as text, because Python 3.7 cannot evaluate `tuple[str, ...]` or `str | None`. A field
may be `str`, `int`, `float`, `bool`, a dataclass or enum known to the record's module, `X | None`,
`tuple[X, ...]` or `dict[str, X]`. A field that is left out takes its default, so a field added with a default
leaves stored records readable.
"""

from __future__ import annotations

import dataclasses
import sys
from enum import Enum
from typing import Any, TypeVar, cast

T = TypeVar("T")
_SCALARS: dict[str, tuple[type, ...]] = {"str": (str,), "int": (int,), "float": (int, float), "bool": (bool,)}


class RecordError(ValueError):
    """A JSON value does not have the shape of its record."""


def encode(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {field.name: encode(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, (tuple, list)):
        return [encode(item) for item in value]
    if isinstance(value, dict):
        return {key: encode(item) for key, item in value.items()}
    return value.value if isinstance(value, Enum) else value


def decode(record: type[T], data: Any) -> T:
    return cast(T, _record(record, data, record.__name__))


def _record(record: Any, data: Any, where: str) -> Any:
    _expect(data, (dict,), where)
    names = vars(sys.modules[record.__module__])
    values = {
        field.name: _value(str(field.type), data[field.name], names, f"{where}.{field.name}")
        for field in dataclasses.fields(record)
        if field.name in data
    }
    try:
        return record(**values)
    except TypeError as error:
        raise RecordError(f"{where} is incomplete: {error}") from None


def _value(annotation: str, data: Any, names: dict[str, Any], where: str) -> Any:
    if annotation.endswith(" | None"):
        return None if data is None else _value(annotation[: -len(" | None")], data, names, where)
    if annotation in _SCALARS:
        return _expect(data, _SCALARS[annotation], where)
    if annotation.startswith("tuple["):
        inner = annotation[len("tuple[") : -len(", ...]")]
        return tuple(_value(inner, item, names, where) for item in _expect(data, (list,), where))
    if annotation.startswith("dict["):
        inner = annotation[len("dict[str, ") : -1]
        return {key: _value(inner, item, names, where) for key, item in _expect(data, (dict,), where).items()}
    kind = names[annotation]
    if not issubclass(kind, Enum):
        return _record(kind, data, where)
    try:
        return kind(data)
    except ValueError as error:
        raise RecordError(f"{where}: {error}") from None


def _expect(data: Any, kinds: tuple[type, ...], where: str) -> Any:
    if not isinstance(data, kinds):
        raise RecordError(f"{where} should be {kinds[-1].__name__}, not {type(data).__name__}")
    return data
