"""Converts records, which are frozen dataclasses, to and from plain JSON values.

Annotations are read as text, because Python 3.7 cannot evaluate `tuple[str, ...]` or `str | None`.
A field may be `str`, `int`, `float`, `bool`, a dataclass, enum or Literal type known to the
record's module, `X | None`, `tuple[X, ...]` or `dict[str, X]`. A field that is left out takes its
default, so a field added with a default leaves stored records readable.
"""

from __future__ import annotations

import dataclasses
import sys
from enum import Enum
from functools import lru_cache, partial
from typing import Any, Callable, TypeVar, cast

T = TypeVar("T")
_Decoder = Callable[[Any], Any]

# The types that a JSON value may have, by annotation. Error messages name the last one.
_SCALAR_TYPES: dict[str, tuple[type, ...]] = {
    "int": (int,),
    "float": (int, float),
    "bool": (bool,),
}
_JSON_SCALARS = frozenset((str, int, float, bool, type(None)))


class RecordError(ValueError):
    """A JSON value does not have the shape of its record."""


class _ShapeError(Exception):
    """A nested value has the wrong shape.

    Each enclosing record puts the name of its field before the message. That way, no path has to be
    built for the values that are valid.
    """


def encode(value: Any) -> Any:
    """Return a record, or a collection of records, as plain JSON values."""
    value_type: Any = type(value)
    if value_type in _JSON_SCALARS:
        return value
    if isinstance(value, (tuple, list)):
        return [encode(item) for item in value]
    if isinstance(value, dict):
        return {key: encode(item) for key, item in value.items()}
    if dataclasses.is_dataclass(value):
        return {name: encode(getattr(value, name)) for name in _list_stored_names(value_type)}
    if isinstance(value, Enum):
        return value.value
    return value


def decode(record: type[T], data: Any) -> T:
    """Return the record of this type that a JSON value holds, or raise RecordError."""
    try:
        return cast(T, _decode_record(record, data))
    except _ShapeError as error:
        raise RecordError(f"{record.__name__}{error}") from None


def stored_fields(record: Any) -> list[dataclasses.Field[Any]]:
    """Return the fields of a record, without those whose metadata has `stored: False`."""
    return [field for field in dataclasses.fields(record) if field.metadata.get("stored", True)]


@lru_cache(maxsize=None)
def _list_stored_names(record_type: Any) -> tuple[str, ...]:
    return tuple(field.name for field in stored_fields(record_type))


def _list_required_names(record_type: Any) -> list[str]:
    names = []
    for field in dataclasses.fields(record_type):
        if field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING:
            names.append(field.name)

    return names


@lru_cache(maxsize=None)
def _make_field_decoders(record_type: Any) -> dict[str, _Decoder]:
    namespace = vars(sys.modules[record_type.__module__])
    fields = stored_fields(record_type)
    return {field.name: _make_decoder(str(field.type), namespace) for field in fields}


def _make_decoder(annotation: str, namespace: dict[str, Any]) -> _Decoder:
    """Return the function that decodes a value with this annotation, such as "tuple[int, ...]"."""
    if annotation.endswith(" | None"):
        decode_value = _make_decoder(annotation[: -len(" | None")], namespace)
        return lambda data: None if data is None else decode_value(data)

    if annotation == "str":
        return _decode_string

    if annotation in _SCALAR_TYPES:
        return lambda data: _check_type(data, _SCALAR_TYPES[annotation])

    if annotation.startswith("tuple["):
        item_annotation = annotation[len("tuple[") : -len(", ...]")]
        decode_item = _make_decoder(item_annotation, namespace)
        return lambda data: tuple(map(decode_item, _check_type(data, (list,))))

    if annotation.startswith("dict["):
        value_annotation = annotation.partition(", ")[2][: -len("]")]
        return partial(_decode_dict, _make_decoder(value_annotation, namespace))

    named_type = namespace[annotation]
    if named_type is str or not isinstance(named_type, type):
        return _decode_string  # a Literal type, to which a later release may have added a word
    if issubclass(named_type, Enum):
        return partial(_decode_enum, named_type)
    return partial(_decode_record, named_type)


def _decode_record(record_type: Any, data: Any) -> Any:
    _check_type(data, (dict,))

    values = {}
    for name, decode_field in _make_field_decoders(record_type).items():
        if name in data:
            try:
                values[name] = decode_field(data[name])
            except _ShapeError as error:
                raise _ShapeError(f".{name}{error}") from None

    try:
        return record_type(**values)
    except TypeError:
        missing = [repr(name) for name in _list_required_names(record_type) if name not in values]
        raise _ShapeError(f" is incomplete: it is missing {' and '.join(missing)}") from None


def _decode_dict(decode_value: _Decoder, data: Any) -> dict[str, Any]:
    _check_type(data, (dict,))
    return {key: decode_value(value) for key, value in data.items()}


def _decode_string(data: Any) -> Any:
    if type(data) is str:
        return sys.intern(data)  # a thousand nodes have the same paths, so keep one copy of each
    return _check_type(data, (str,))


def _decode_enum(enum_type: Any, data: Any) -> Any:
    try:
        return enum_type(data)
    except ValueError as error:
        raise _ShapeError(f": {error}") from None


def _check_type(data: Any, types: tuple[type, ...]) -> Any:
    """Return the value if it has one of these types."""
    if not isinstance(data, types):
        raise _ShapeError(f" should be {types[-1].__name__}, not {type(data).__name__}")
    return data
