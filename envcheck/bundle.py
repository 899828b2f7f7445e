"""`envcheck bundle`: the core, pynvml and a resolved matrix in one file that any Python 3.7+ runs."""

import io
import json
import os
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path

from envcheck import __version__
from envcheck.core.health import command
from envcheck.core.health.records import Expected
from envcheck.errors import EnvcheckError, UsageError
from envcheck.matrix import Matrix
from envcheck.run import Options
from envcheck.targets.transport import sources

_PACKAGE = Path(__file__).parent
_MAJORS = range(9, 100)


def expected_of(matrix: Matrix) -> Expected:
    """The part of a matrix that health judges."""
    wanted = matrix.require.get("cuda")
    majors = tuple(major for major in _MAJORS if wanted and wanted.accepts(str(major)) is not False)
    waivers = tuple((waiver.rule, waiver.subject) for waiver in matrix.waive)
    # A range without a lower bound says nothing of the driver that is needed.
    return Expected(matrix.accelerator, matrix.gpus, matrix.fabric, () if _MAJORS[0] in majors else majors, waivers)


def health(words: Sequence[str]) -> int:
    """`envcheck health`, from the installed package."""

    def load(name: str | None) -> Expected:
        try:
            return expected_of(Options(matrix=name).load_matrix())
        except EnvcheckError as error:
            raise command.Refused(str(error)) from None

    return command.main(words, load)


def build(matrix: Matrix) -> bytes:
    """The same bytes for the same envcheck, pynvml and matrix. Nothing is compressed, so the target needs no zlib."""
    files = {
        **sources(nvml=True),
        "__main__.py": (_PACKAGE / "core/health/bundled.py").read_text("utf-8"),
        "boot.py": (_PACKAGE / "targets/boot.py").read_text("utf-8"),
        "matrix.json": json.dumps({"envcheck": __version__, "matrix": expected_of(matrix)._asdict()}, indent=1),
    }
    if "pynvml.py" not in files:
        raise UsageError("A bundle carries pynvml, which is not installed here. Install nvidia-ml-py.")
    data = io.BytesIO()
    data.write(b"#!/usr/bin/env python3\n")
    with zipfile.ZipFile(data, "w") as archive:
        for name, text in sorted(files.items()):
            member = zipfile.ZipInfo(name)  # dated 1980
            member.create_system, member.external_attr = 3, 0o100644 << 16
            archive.writestr(member, text)
    return data.getvalue()


def write(path: Path, matrix: Matrix) -> None:
    """Whole or not at all, and readable by any user, since COPY keeps the mode."""
    data = build(matrix)
    try:
        if path.exists() and not path.is_file():
            raise UsageError(f"{path} is not a regular file. Name the bundle itself, such as envcheck.pyz.")
        final = Path(os.path.realpath(path))
        final.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".envcheck-", dir=final.parent) as scratch:
            draft = Path(scratch, "bundle")
            draft.write_bytes(data)
            draft.chmod(0o755)
            draft.replace(final)
    except OSError as error:
        raise UsageError(f"{path} cannot be written: {error.strerror}. Name a file in a writable folder.") from None
