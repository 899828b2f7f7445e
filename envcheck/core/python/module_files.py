"""Finds what keeps the file of a Python module from being imported, without running it."""

from __future__ import annotations

import posixpath
from typing import Sequence

from envcheck.core.facts.loading import Obstacle, Problem, obstacle_problem
from envcheck.core.filesystem import FileSystem
from envcheck.core.formats.file_kinds import (
    HEAD_SIZE,
    bytecode_release,
    detect_foreign_system,
    is_lfs_pointer,
)
from envcheck.core.loader.binaries import Binary


def check_kind(tree: FileSystem, path: str) -> Problem | None:
    """Return the problem of a path that is no regular file."""
    if tree.is_file(path):
        return None

    if tree.realpath(path) is not None:
        kind = "directory" if tree.is_directory(path) else "device, pipe or socket"
        return _make_problem(Obstacle.NOT_A_FILE, path, detail=kind)

    link = tree.lstat(path)
    return _make_problem(Obstacle.DANGLING_LINK, path, detail=link.target if link else "")


def check_source(tree: FileSystem, path: str, release: str) -> Problem | None:
    """Return the problem of a .py or .pyc file that this release cannot run, syntax aside."""
    problem = check_kind(tree, path)
    if problem is not None:
        return problem

    head = _read_head(tree, path)
    if is_lfs_pointer(head):
        return _make_problem(Obstacle.LFS_POINTER, path)
    if not path.endswith(".py"):
        return _check_bytecode(path, head, release)
    if b"\0" in head:
        return _make_problem(Obstacle.NOT_SOURCE, path)
    return None


def identify_impostor(tree: FileSystem, path: str) -> str:
    """Say what a file is that has an extension's name and is no ELF, if that can be told."""
    head = _read_head(tree, path)
    if is_lfs_pointer(head):
        return "it is a Git LFS pointer; run git lfs pull before the image is built"

    system = detect_foreign_system(head)
    return f"built for {system}" if system else ""


def check_init_function(path: str, loaded: Sequence[Binary], release: str) -> Problem | None:
    """Return the problem of an extension that lacks the function through which `import` starts it.

    `loaded` are the extension and its libraries, all of which dlsym searches.
    """
    directory, file_name = posixpath.split(path)
    module = file_name.partition(".")[0]
    if module == "__init__":
        module = posixpath.basename(directory)

    # In these cases the function is named in another way.
    if not module.isascii() or not release.startswith("3."):
        return None

    init_function = f"PyInit_{module}"
    export_hook = f"PyModExport_{module}"  # PEP 793
    if any(binary.defines(init_function) or binary.defines(export_hook) for binary in loaded):
        return None
    return _make_problem(Obstacle.NO_INIT_FUNCTION, path, detail=init_function)


def _check_bytecode(path: str, head: bytes, release: str) -> Problem | None:
    if not head:
        return _make_problem(Obstacle.EMPTY, path)

    compiled_by = bytecode_release(head)
    if compiled_by and release and compiled_by != release.rstrip("t"):
        detail = f"it is bytecode of Python {compiled_by}, and the job's is {release}"
        return _make_problem(Obstacle.OTHER_PYTHON, path, detail=detail)
    return None


def _read_head(tree: FileSystem, path: str) -> bytes:
    with tree.open(path) as blob:
        return blob.read(0, HEAD_SIZE)


def _make_problem(obstacle: Obstacle, path: str, detail: str = "") -> Problem:
    return obstacle_problem(obstacle, consumer=path, path=path, detail=detail)
