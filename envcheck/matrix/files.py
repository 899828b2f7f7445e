"""Finds a matrix by name or path, and follows its `extends`."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from envcheck.errors import UsageError
from envcheck.matrix import document
from envcheck.matrix.hosts import with_hosts
from envcheck.matrix.keys import KEYS, extend_matrix
from envcheck.matrix.location import KeyLocation, suggest_spelling
from envcheck.matrix.measurements import check_figure_names
from envcheck.matrix.model import Matrix

SCHEMA = 1
MAX_EXTENDS_DEPTH = 32
_TOP_KEYS = ("schema", "extends", *KEYS)

# The keys of one file as they are written, and the location that names that file.
FileTable = tuple[dict[str, object], KeyLocation]


def list_shipped() -> list[str]:
    """Return the names of the matrices that come with envcheck."""
    return sorted(path.stem for path in _find_shipped_directory().glob("*.toml"))


def summarize_shipped(name: str) -> str:
    """Return the first sentence of the comment that a shipped matrix starts with."""
    text = (_find_shipped_directory() / f"{name}.toml").read_text("utf-8")
    comment = text.partition("\nschema")[0]
    prose = " ".join(comment.replace("#", "").split())
    return re.split(r"(?<=\.) ", prose)[0]


def load(*names: str, rules: Collection[str] | None = None) -> Matrix:
    """Read shipped matrices or files, and merge them as if one matrix extended them in this order.

    Waivers may name only `rules`, if given. Raises UsageError.
    """
    return merge_tables(", ".join(names), read_tables(*names, rules=rules))


def merge_tables(name: str, tables: Iterable[FileTable]) -> Matrix:
    """Return the matrix that results from laying each table over those before it."""
    matrix = Matrix(name=name)
    for table, location in tables:
        matrix = extend_matrix(matrix, table, location)

    check_figure_names(matrix)
    return with_hosts(matrix)


def read_tables(*names: str, rules: Collection[str] | None = None) -> list[FileTable]:
    """Return the keys of each file of these matrices as they are written, bases first."""
    tables: list[FileTable] = []
    already_read: set[Path] = set()

    for name in names:
        path = _find_matrix(name, directory=Path(), error_prefix="matrix")
        tables.extend(
            _read_with_bases(path, descendants=(), already_read=already_read, rules=rules)
        )

    return tables


def _find_shipped_directory() -> Path:
    package = Path(__file__).resolve().parents[1]
    if (package / "matrices").is_dir():
        return package / "matrices"

    # An editable install has them only in the checkout, beside the package.
    return package.parent / "matrices"


def _find_matrix(reference: str, directory: Path, error_prefix: str) -> Path:
    """Return the file that a shipped name, or a path relative to `directory`, stands for."""
    shipped_name = reference.strip().lower()
    if shipped_name in list_shipped():
        return _find_shipped_directory() / f"{shipped_name}.toml"

    if not reference.strip() or "\0" in reference:
        raise UsageError(f"{error_prefix}: expected a path, or one of: {', '.join(list_shipped())}")

    path = directory / os.path.expanduser(reference)
    if os.path.isdir(path):
        advice = _suggest_file_inside(reference, path)
        raise UsageError(f'{error_prefix}: "{reference}" is a directory; {advice}')

    try:
        path.stat()
    except (FileNotFoundError, NotADirectoryError):
        raise UsageError(
            f'{error_prefix}: "{reference}" is not a shipped matrix, and there is no file {path}; '
            f"{_suggest_other_matrix(reference, path)}"
        ) from None
    except OSError as error:
        raise UsageError(f"{error_prefix}: {path} cannot be read: {error.strerror}") from None

    return path


def _suggest_file_inside(reference: str, directory: Path) -> str:
    candidates = sorted(f"{reference.rstrip('/')}/{name}" for name in _list_toml_files(directory))
    if not candidates:
        return "name a TOML file"
    return suggest_spelling(reference, candidates)


def _suggest_other_matrix(reference: str, missing_path: Path) -> str:
    parent = os.path.dirname(reference)
    siblings = [os.path.join(parent, name) for name in _list_toml_files(missing_path.parent)]
    return suggest_spelling(reference, list_shipped() + siblings)


def _list_toml_files(directory: Path) -> list[str]:
    try:
        names = os.listdir(directory)
    except OSError:
        return []
    return [name for name in names if name.endswith(".toml") and name != "pyproject.toml"]


def _read_with_bases(
    path: Path,
    descendants: tuple[Path, ...],
    already_read: set[Path],
    rules: Collection[str] | None,
) -> Iterator[FileTable]:
    """Yield the keys of a file and of all that it extends, bases first.

    A base that is reached twice counts once.
    """
    if path.resolve() in already_read:
        return

    location = KeyLocation(str(path), rules=rules, top_keys=_TOP_KEYS)
    table = _read_top_level(document.read_toml(path), location)

    chain = (*descendants, path)
    for base in _find_bases(table.pop("extends", []), chain, location.at("extends")):
        yield from _read_with_bases(base, chain, already_read, rules)

    already_read.add(path.resolve())
    yield table, location


def _read_top_level(written: dict[str, object], location: KeyLocation) -> dict[str, object]:
    """Check a file's `schema`, and return its other keys under their proper spellings."""
    schema = _find_schema(written)
    schema_location = location.at("schema")

    # A newer schema has keys of its own, so it is reported before any of them is refused.
    if re.fullmatch(r"[0-9]{1,9}", str(schema)) and int(str(schema)) > SCHEMA:
        raise schema_location.error(
            f"{schema} is newer than this envcheck reads ({SCHEMA}); upgrade it"
        )

    table = location.read_fields(written, _TOP_KEYS)
    if schema is None:
        raise schema_location.error(f"missing; start the file with schema = {SCHEMA}")
    if str(schema) != str(SCHEMA):
        raise schema_location.error(f"not a known schema; write schema = {SCHEMA}")

    del table["schema"]
    return table


def _find_schema(written: dict[str, object]) -> object:
    for key, value in written.items():
        if key.strip().lower() == "schema":
            return value
    return None


def _find_bases(extends: object, chain: tuple[Path, ...], location: KeyLocation) -> Iterator[Path]:
    """Yield the files that the last one in `chain` extends."""
    extending_file = chain[-1]
    if extending_file.is_symlink():
        extending_file = extending_file.resolve()

    references = extends if isinstance(extends, list) else [extends]
    for reference in references:
        base = _find_matrix(location.read_string(reference), extending_file.parent, location.label)

        if base.resolve() in {path.resolve() for path in chain}:
            loop = " -> ".join(map(str, (*chain, base)))
            raise location.error(f"a loop: {loop}; remove one of these")
        if len(chain) >= MAX_EXTENDS_DEPTH:
            raise location.error(f"more than {MAX_EXTENDS_DEPTH} files deep; merge some of them")

        yield base
