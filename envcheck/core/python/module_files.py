"""What the file of a Python module shows that keeps it from being imported."""

from __future__ import annotations

import posixpath
from typing import Iterable

from envcheck.core.facts.loading import Obstacle, Problem, obstructed
from envcheck.core.filesystem import FileSystem
from envcheck.core.formats.file_kinds import HEAD, bytecode_release, foreign_system, is_lfs_pointer
from envcheck.core.loader.binaries import Binary


def check_kind(tree: FileSystem, path: str) -> Problem | None:
    """Return the problem of a path that is no regular file."""
    if tree.is_file(path):
        return None
    if tree.real(path) is not None:
        kind = "directory" if tree.is_folder(path) else "device, pipe or socket"
        return obstructed(Obstacle.NOT_A_FILE, path, path, kind)

    link = tree.lstat(path)
    return obstructed(Obstacle.DANGLING_LINK, path, path, link.target if link else "")


def check_source(tree: FileSystem, path: str, release: str) -> Problem | None:
    """Return the problem of a .py or .pyc file that Python `release` cannot run. Syntax is not checked."""
    problem = check_kind(tree, path)
    if problem is not None:
        return problem

    with tree.open(path) as blob:
        head = blob.read(0, HEAD)
    if is_lfs_pointer(head):
        return obstructed(Obstacle.LFS_POINTER, path, path)
    if path.endswith(".py"):
        return obstructed(Obstacle.NOT_SOURCE, path, path) if b"\0" in head else None
    if not head:
        return obstructed(Obstacle.EMPTY, path, path)

    compiled_by = bytecode_release(head)
    if compiled_by and release and compiled_by != release.rstrip("t"):
        detail = f"it is bytecode of Python {compiled_by}, and the job's is {release}"
        return obstructed(Obstacle.OTHER_PYTHON, path, path, detail)
    return None


def identify_impostor(tree: FileSystem, path: str) -> str:
    """Say what a file is that has an extension's name and is no ELF, if that can be told."""
    with tree.open(path) as blob:
        head = blob.read(0, HEAD)

    if is_lfs_pointer(head):
        return "it is a Git LFS pointer; run git lfs pull before the image is built"
    system = foreign_system(head)
    return f"built for {system}" if system else ""


def check_init_function(path: str, loaded: Iterable[Binary], release: str) -> Problem | None:
    """Return the problem of an extension that lacks the function through which `import` starts it.

    `loaded` are the extension and its libraries, all of which dlsym searches.
    """
    folder, file = posixpath.split(path)
    module = file.partition(".")[0]
    if module == "__init__":
        module = posixpath.basename(folder)
    if not module.isascii() or not release.startswith(
        "3."
    ):  # their functions are named in other ways
        return None

    functions = (f"PyInit_{module}", f"PyModExport_{module}")  # the second is from PEP 793
    if any(binary.defines(function) for binary in loaded for function in functions):
        return None
    return obstructed(Obstacle.NO_INIT_FUNCTION, path, path, functions[0])
