"""Report files, which are written whole or not at all."""

import contextlib
import errno
import json
import os
import re
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from envcheck.errors import UsageError

_MATRIX = re.compile(rb"^\s*[\"']?schema[\"']?\s*=", re.IGNORECASE | re.MULTILINE)
_MAX_LINKS = 40


def claim_all(paths: Mapping[str, Path], inputs: Iterable[str] = ()) -> None:
    """`claim` each path, by the option that names it. If two clash, or one is an input, nothing is touched."""
    sources = list(inputs)
    places: dict[Path, str] = {}
    for option, path in paths.items():
        with _refusing(path):
            _spare(path, sources)
            place = _real(path)
        for other, earlier in places.items():
            if place != Path(os.devnull) and (place.is_relative_to(other) or other.is_relative_to(place)):
                raise UsageError(f"{earlier} and {option} both need {min(place, other)}. Give each its own file.")
        places[place] = option
    for path in paths.values():
        claim(path)


def claim(path: Path, inputs: Iterable[str] = ()) -> None:
    """Before the long work: refuse a path that cannot be written, and remove an earlier run's verdict."""
    with _refusing(path):
        _spare(path, inputs)
        if (number := _descriptor(path)) is not None:
            os.write(number, b"")
        elif not _is_special(path):
            place = _real(path)
            if place.is_symlink():
                raise OSError(errno.ELOOP, "it is a loop of links")
            place.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryFile(dir=place.parent, buffering=0) as probe:
                place.unlink(missing_ok=True)
                probe.write(b"\n")  # a full disk still takes an empty file
        elif path.is_socket() or not os.access(path, os.W_OK):
            raise OSError(errno.EACCES, "it may not be opened")


def write(path: Path, text: str) -> None:
    data = text.encode("utf-8", "backslashreplace")
    with _refusing(path):
        number = _descriptor(path)
        if number is None and not _is_special(path):
            _replace(_real(path), data)
            return
        with open(path if number is None else os.dup(number), "wb") as stream:
            stream.write(data)


def write_json(path: Path, data: Any) -> None:
    write(path, json_text(data))


def json_text(data: Any) -> str:
    return json.dumps(data, indent=1) + "\n"


def _replace(place: Path, data: bytes) -> None:
    draft = place.with_name(f".envcheck-{uuid.uuid4().hex[:12]}")
    try:
        with draft.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())  # NFS and quotas may report a full disk only now
        draft.replace(place)
    finally:
        draft.unlink(missing_ok=True)


def _spare(path: Path, inputs: Iterable[str]) -> None:
    """Refuses to replace what the run reads. A matrix is told by its content, since any may be extended."""
    if not path.is_file():
        return
    # What follows # or : picks a target out of saved facts, an image out of an archive, or a test out of a file.
    files = (typed[: end.start()] for typed in inputs for end in re.finditer("[#:]|$", typed))
    for name in map(os.path.expanduser, files):
        in_layout = name and os.path.exists(f"{name}/oci-layout") and _real(path).is_relative_to(_real(Path(name)))
        if in_layout or (os.path.isfile(name) and path.samefile(name)):
            raise UsageError(f"The report {path} would replace {name}, which this run reads. Name another path.")
    if _descriptor(path) is None and os.access(path, os.R_OK):
        with path.open("rb") as file:
            start = file.read(1 << 16)
        if _MATRIX.search(start) and not start.startswith((b"<", b"{")):
            raise UsageError(f"The report {path} would replace a matrix. Name another path.")


def _descriptor(path: Path) -> int | None:
    """Of /dev/stdout and the like. Opening them anew would empty a file that the shell redirects to."""
    for _ in range(_MAX_LINKS):
        if path.name.isdecimal() and _real(path.parent) == _real(Path("/dev/fd")):
            return int(path.name)
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return None


def _is_special(path: Path) -> bool:
    """A pipe or a device, which must not be replaced."""
    return path.exists() and not path.is_file() and not path.is_dir()


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


@contextlib.contextmanager
def _refusing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        fix = "Name a file in a writable folder that has room."
        raise UsageError(f"The report {path} cannot be written: {error.strerror}. {fix}") from None
