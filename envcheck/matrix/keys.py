"""The keys of a matrix: how each is read, inherited, and added to by a `when`.

A new key is one row in `KEYS`, a field of the same name in `Matrix`, and its description in `schema.py`.
"""

from collections.abc import Callable
from dataclasses import replace
from operator import attrgetter
from typing import Any, NamedTuple

from envcheck.matrix import hosts, job, measurements, values
from envcheck.matrix.model import ANY, Matrix, Setting, Vendor, Versions, When
from envcheck.matrix.place import KeyLocation

Reader = Callable[[object, KeyLocation], Any]
Merge = Callable[[Any, Any], Any]  # the earlier value and the later one

_CHECK_KEY = attrgetter("name")
_REFERENCE_KEY = attrgetter("figure", "host")


class Key(NamedTuple):
    read: Reader
    extend: Merge
    add: Merge | None = None  # None if the key cannot stand under a `when`


def _each(read: Reader) -> Reader:
    return lambda value, place: place.items(value, read)


def _distinct(read: Reader, key: Callable[[Any], object], what: str) -> Reader:
    """Return a reader of rows that refuses two with one key, of which only the later would count."""

    def read_rows(value: object, place: KeyLocation) -> tuple[object, ...]:
        rows = place.items(value, read)

        first_with_key: dict[object, int] = {}
        for index, row in enumerate(rows):
            first = first_with_key.setdefault(key(row), index)
            if rows[first] != row:
                raise place.error(
                    f"rows {first + 1} and {index + 1} have the same {what}; merge them, or change one"
                )

        return rows

    return read_rows


def _later(earlier: object, later: object) -> object:
    return later


def _first(earlier: object, later: object) -> object:
    return earlier or later


def _by_key(earlier: dict[str, object], later: dict[str, object]) -> dict[str, object]:
    return earlier | later


def _append(earlier: tuple[object, ...], later: tuple[object, ...]) -> tuple[object, ...]:
    # By repr, since rows that hold tables cannot be hashed.
    return tuple({repr(item): item for item in earlier + later}.values())


def _replacing(key: Callable[[Any], object]) -> Merge:
    """Appends rows, and a later one takes the place of an earlier with the same key."""
    return lambda earlier, later: tuple({key(row): row for row in earlier + later}.values())


def _narrow(earlier: Versions, later: Versions) -> Versions:
    both = {name: a & b for name, a in earlier.items() if a and (b := later.get(name))}
    return later | earlier | both


def _narrow_settings(earlier: dict[str, Setting], later: dict[str, Setting]) -> dict[str, Setting]:
    return earlier | {name: value for name, value in later.items() if earlier.get(name, ANY) == ANY}


def _when(value: object, place: KeyLocation) -> When:
    conditional = [name for name, key in KEYS.items() if key.add]
    table = place.fields(value, ("if", "reason", *conditional))
    if "if" not in table:
        raise place.at("if").error('missing; state the condition, such as if = { cuda = "12" }')
    condition = values.row(table.pop("if"), place.at("if"))
    reason = values.sentence(table.pop("reason", ""), place.at("reason"))
    if not table:
        raise place.error(
            f"adds nothing; give it one of {', '.join(conditional)}. Its tables are headed [when.require]"
        )
    return When(condition, extend(Matrix(), table, place), reason)


def _vendor(value: object, place: KeyLocation) -> Vendor:
    table = place.fields(value, ("gpus", "cuda"))
    gpus = hosts.read_gpus(table.get("gpus", {}), place.at("gpus"))
    return Vendor(gpus, hosts.read_toolkits(table.get("cuda", {}), place.at("cuda")))


def _later_rows_first(earlier: Vendor, later: Vendor) -> Vendor:
    gpus = (gpu for gpu in earlier.gpus if all(gpu.model != other.model for other in later.gpus))
    cuda = (
        row for row in earlier.cuda if all(row.release != other.release for other in later.cuda)
    )
    return Vendor((*later.gpus, *gpus), (*later.cuda, *cuda))


KEYS: dict[str, Key] = {
    "accelerator": Key(values.accelerator, _later),
    "fabric": Key(values.fabric, _later),
    "providers": Key(_each(values.provider), _later),
    "mpi": Key(values.mpi, _by_key),
    "modules": Key(_each(values.environment_module), _append, _append),
    "available_modules": Key(_each(values.environment_module), _append, _append),
    "forbid_modules": Key(_each(values.environment_module), _append, _append),
    "avoid_modules": Key(_each(values.environment_module), _append, _append),
    "gpus": Key(values.count, _later),
    "check": Key(_distinct(measurements.read_check, _CHECK_KEY, "name"), _replacing(_CHECK_KEY)),
    "reference": Key(
        _distinct(measurements.read_reference, _REFERENCE_KEY, "figure and host"),
        _replacing(_REFERENCE_KEY),
    ),
    "job": Key(job.read_job, _by_key),
    "agree": Key(_each(values.component), _append),
    "hosts": Key(hosts.read_hosts, _by_key),
    "vendor": Key(_vendor, _later_rows_first),
    "imports": Key(_each(values.module), _append, _append),
    "commands": Key(_each(values.command), _append, _append),
    "require": Key(values.components, _by_key, _narrow),
    "packages": Key(values.packages, _by_key, _narrow),
    "env": Key(values.variables, _by_key, _narrow_settings),
    "allow": Key(_each(values.row), _later, _first),
    "when": Key(_each(_when), _append),
    "waive": Key(_each(values.waiver), _append),
}


def extend(base: Matrix, table: dict[str, object], place: KeyLocation) -> Matrix:
    """`base` with the keys of one file read and laid over it."""
    read = {name: KEYS[name].read(value, place.at(name)) for name, value in table.items()}
    return replace(
        base, **{name: KEYS[name].extend(getattr(base, name), new) for name, new in read.items()}
    )


def constrain(matrix: Matrix, when: When) -> Matrix:
    """`matrix` with the constraints of a `when` added.

    One value cannot always stand for two (a range and "absent", two lists of rows), so the fields are a
    summary, and rules judge `Matrix.layers`.
    """
    added = {
        name: key.add(getattr(matrix, name), getattr(when.then, name))
        for name, key in KEYS.items()
        if key.add
    }
    return replace(matrix, applied=(*matrix.layers, when), **added)
