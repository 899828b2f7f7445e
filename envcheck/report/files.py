"""Report files, which are written whole or not at all."""

import json
import os
import tempfile
from pathlib import Path
from typing import Any

from envcheck.errors import UsageError


def claim(path: Path) -> None:
    """Before the long work: refuse a path that cannot be written, and remove an earlier run's verdict."""
    try:
        if _is_stream(path):
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=path.parent):
            path.unlink(missing_ok=True)
    except OSError as error:
        raise _refusal(path, error) from None


def write(path: Path, text: str) -> None:
    draft = path if _is_stream(path) else path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.write_text(text, encoding="utf-8")
        if draft != path:
            draft.replace(path)
    except OSError as error:
        raise _refusal(path, error) from None
    finally:
        if draft != path:
            draft.unlink(missing_ok=True)


def write_json(path: Path, data: Any) -> None:
    write(path, json.dumps(data, indent=1) + "\n")


def _is_stream(path: Path) -> bool:
    """Such as /dev/stdout, which must not be replaced."""
    return path.is_symlink() or (path.exists() and not path.is_file() and not path.is_dir())


def _refusal(path: Path, error: OSError) -> UsageError:
    return UsageError(f"The report {path} cannot be written: {error.strerror}. Name a file in a writable folder.")
