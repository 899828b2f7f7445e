"""Opens the images of Apptainer and Singularity: SIF files and sandboxes."""

from __future__ import annotations

import os
from collections.abc import Sequence

from envcheck.core.filesystem import DirectoryFileSystem, Unreadable
from envcheck.core.subjects.apptainer.data import ENV_DIRECTORY
from envcheck.errors import TargetError
from envcheck.targets.apptainer.runtime import find_runtime
from envcheck.targets.apptainer.sif import is_sif, read_sif
from envcheck.targets.apptainer.target import Sandbox, SifFile, read_launch
from envcheck.targets.base import Target
from envcheck.targets.folder.target import RootDirectory


def open_apptainer(path: str, options: Sequence[str] = ()) -> Target | None:
    """Return the SIF file or sandbox at a path, or None if it is neither. Raises TargetError."""
    try:
        if os.path.isfile(path) and is_sif(path):
            return SifFile(path, read_sif(path), find_runtime(), options)
        if os.path.isdir(path) and DirectoryFileSystem(path).is_directory(ENV_DIRECTORY):
            return _open_sandbox(path, options)
    except Unreadable as error:
        raise TargetError(f"{path} cannot be read: {error}") from None
    except TargetError as error:
        raise TargetError(f"{path}: {error}") from None

    return None


def _open_sandbox(path: str, options: Sequence[str]) -> Target:
    """Return a sandbox. Without Apptainer, it is a root directory with the sandbox's variables."""
    runtime = find_runtime()
    if runtime:
        return Sandbox(path, runtime, options)

    launch = read_launch("folder", DirectoryFileSystem(path))
    return RootDirectory(path, launch)
