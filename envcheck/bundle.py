"""Builds a bundle: the core, pynvml and a resolved matrix in one file that any Python 3.7+ runs."""

import io
import json
import zipfile
from pathlib import Path

from envcheck.errors import UsageError
from envcheck.matrix import Matrix
from envcheck.matrix.health import make_health_expectations
from envcheck.release import VERSION
from envcheck.targets.transport.collector import read_sources

_PACKAGE_DIRECTORY = Path(__file__).parent
_STAND_IN = "envcheck/core/stand_in/"  # a health check has no use for a pretended GPU
_SHEBANG = b"#!/usr/bin/env python3\n"
_ZIP_MADE_ON_UNIX = 3
_ZIP_REGULAR_FILE = 0o100644 << 16  # a zip file keeps the Unix mode in the upper 16 bits


def build_bundle(matrix: Matrix) -> bytes:
    """Return the bundle. The same envcheck, pynvml and matrix always give the same bytes."""
    settings = {"envcheck": VERSION, "matrix": make_health_expectations(matrix)._asdict()}
    sources = read_sources(nvml=True)
    files = {
        **{name: text for name, text in sources.items() if not name.startswith(_STAND_IN)},
        "__main__.py": (_PACKAGE_DIRECTORY / "core/health/bundled.py").read_text("utf-8"),
        "boot.py": (_PACKAGE_DIRECTORY / "targets/transport/boot.py").read_text("utf-8"),
        "matrix.json": json.dumps(settings, indent=1),
    }
    if "pynvml.py" not in files:
        raise UsageError(
            "A bundle includes pynvml, which is not installed here. Install nvidia-ml-py."
        )

    return _make_executable_zip(files)


def _make_executable_zip(files: dict[str, str]) -> bytes:
    """Return a zip file that Python can run. It is not compressed, so the target needs no zlib."""
    buffer = io.BytesIO()
    buffer.write(_SHEBANG)

    with zipfile.ZipFile(buffer, "w") as archive:
        for name, text in sorted(files.items()):
            member = zipfile.ZipInfo(name)  # dated 1980
            member.create_system = _ZIP_MADE_ON_UNIX
            member.external_attr = _ZIP_REGULAR_FILE
            archive.writestr(member, text)

    return buffer.getvalue()
