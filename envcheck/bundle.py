"""`envcheck bundle`: the core, pynvml and a resolved matrix in one file that any Python 3.7+ runs."""

import io
import json
import zipfile
from pathlib import Path

from envcheck.errors import UsageError
from envcheck.matrix import Matrix
from envcheck.matrix.health import expected_of
from envcheck.release import VERSION
from envcheck.targets.transport.collector import sources

_PACKAGE = Path(__file__).parent


def build(matrix: Matrix) -> bytes:
    """The same bytes for the same envcheck, pynvml and matrix. Nothing is compressed, so the target needs no zlib."""
    files = {
        **sources(nvml=True),
        "__main__.py": (_PACKAGE / "core/health/bundled.py").read_text("utf-8"),
        "boot.py": (_PACKAGE / "targets/transport/boot.py").read_text("utf-8"),
        "matrix.json": json.dumps(
            {"envcheck": VERSION, "matrix": expected_of(matrix)._asdict()}, indent=1
        ),
    }
    if "pynvml.py" not in files:
        raise UsageError(
            "A bundle carries pynvml, which is not installed here. Install nvidia-ml-py."
        )
    data = io.BytesIO()
    data.write(b"#!/usr/bin/env python3\n")
    with zipfile.ZipFile(data, "w") as archive:
        for name, text in sorted(files.items()):
            member = zipfile.ZipInfo(name)  # dated 1980
            member.create_system, member.external_attr = 3, 0o100644 << 16
            archive.writestr(member, text)
    return data.getvalue()
