"""Finding a matrix by name or path, and following its `extends`."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from envcheck.errors import UsageError
from envcheck.matrix import document
from envcheck.matrix.hosts import with_hosts
from envcheck.matrix.keys import KEYS, extend
from envcheck.matrix.measurements import check_names
from envcheck.matrix.model import Matrix
from envcheck.matrix.place import KeyLocation, suggest

SCHEMA = 1
MAX_DEPTH = 32
_TOP_KEYS = ("schema", "extends", *KEYS)


def shipped() -> list[str]:
    """The names of the matrices that come with envcheck."""
    return sorted(path.stem for path in _shipped_folder().glob("*.toml"))


def load(*names: str, rules: Collection[str] | None = None) -> Matrix:
    """Read shipped matrices or files, and merge them as a matrix that extends them in this order would.

    Waivers may name only `rules`, if given. Raises UsageError.
    """
    return merged(", ".join(names), layers(*names, rules=rules))


def merged(name: str, tables: Iterable[tuple[dict[str, object], KeyLocation]]) -> Matrix:
    matrix = Matrix(name=name)
    for table, place in tables:
        matrix = extend(matrix, table, place)
    check_names(matrix)
    return with_hosts(matrix)


def layers(
    *names: str, rules: Collection[str] | None = None
) -> list[tuple[dict[str, object], KeyLocation]]:
    """Return the keys of each file of these matrices as they are written, bases first."""
    tables: list[tuple[dict[str, object], KeyLocation]] = []
    done: set[Path] = set()

    for name in names:
        path = _locate(name, Path(), "matrix")
        tables.extend(_lineage(path, (), done, rules))

    return tables


def summary(name: str) -> str:
    """The first sentence of the comment that a shipped matrix starts with."""
    comment = (_shipped_folder() / f"{name}.toml").read_text("utf-8").partition("\nschema")[0]
    return re.split(r"(?<=\.) ", " ".join(comment.replace("#", "").split()))[0]


def _shipped_folder() -> Path:
    package = Path(__file__).resolve().parents[1]
    # The checkout comes second, and is all that an editable install has beside the code.
    return package / "matrices" if (package / "matrices").is_dir() else package.parent / "matrices"


def _locate(reference: str, folder: Path, asker: str) -> Path:
    if reference.strip().lower() in shipped():
        return _shipped_folder() / f"{reference.strip().lower()}.toml"
    if not reference.strip() or "\0" in reference:
        raise UsageError(f"{asker}: expected a path, or one of: {', '.join(shipped())}")
    path = folder / os.path.expanduser(reference)
    if os.path.isdir(path):
        inside = sorted(f"{reference.rstrip('/')}/{name}" for name in _toml_files(path))
        advice = suggest(reference, inside) if inside else "name a TOML file"
        raise UsageError(f'{asker}: "{reference}" is a folder; {advice}')
    try:
        path.stat()
    except (FileNotFoundError, NotADirectoryError):
        beside = [
            os.path.join(os.path.dirname(reference), name) for name in _toml_files(path.parent)
        ]
        advice = suggest(reference, shipped() + beside)
        raise UsageError(
            f'{asker}: "{reference}" is not a shipped matrix, and there is no file {path}; {advice}'
        ) from None
    except OSError as error:
        raise UsageError(f"{asker}: {path} cannot be read: {error.strerror}") from None
    return path


def _toml_files(folder: Path) -> list[str]:
    try:
        return [
            name
            for name in os.listdir(folder)
            if name.endswith(".toml") and name != "pyproject.toml"
        ]
    except OSError:
        return []


def _lineage(
    path: Path, descendants: tuple[Path, ...], done: set[Path], rules: Collection[str] | None
) -> Iterator[tuple[dict[str, object], KeyLocation]]:
    """The keys of a file and of all that it extends, bases first. A base reached twice counts once."""
    if path.resolve() in done:
        return
    place = KeyLocation(str(path), rules=rules, top_keys=_TOP_KEYS)
    table = _top_level(document.read(path), place)
    chain = (*descendants, path)
    for base in _bases(table.pop("extends", []), chain, place.at("extends")):
        yield from _lineage(base, chain, done, rules)
    done.add(path.resolve())
    yield table, place


def _top_level(raw: dict[str, object], place: KeyLocation) -> dict[str, object]:
    # A newer schema has keys of its own, so it is named before any of them is refused.
    schema = next((value for key, value in raw.items() if key.strip().lower() == "schema"), None)
    if re.fullmatch(r"[0-9]{1,9}", str(schema)) and int(str(schema)) > SCHEMA:
        raise place.at("schema").error(
            f"{schema} is newer than this envcheck reads ({SCHEMA}); upgrade it"
        )
    table = place.fields(raw, _TOP_KEYS)
    if schema is None:
        raise place.at("schema").error(f"missing; start the file with schema = {SCHEMA}")
    if str(schema) != str(SCHEMA):
        raise place.at("schema").error(f"not a known schema; write schema = {SCHEMA}")
    del table["schema"]
    return table


def _bases(value: object, chain: tuple[Path, ...], place: KeyLocation) -> Iterator[Path]:
    """The files that the last one in `chain` extends."""
    folder = (chain[-1].resolve() if chain[-1].is_symlink() else chain[-1]).parent
    for item in value if isinstance(value, list) else [value]:
        base = _locate(place.text(item), folder, f"{place.file}: {place.key}")
        if base.resolve() in {path.resolve() for path in chain}:
            loop = " -> ".join(str(path) for path in (*chain, base))
            raise place.error(f"a loop: {loop}; remove one of these")
        if len(chain) >= MAX_DEPTH:
            raise place.error(f"more than {MAX_DEPTH} files deep; merge some of them")
        yield base
