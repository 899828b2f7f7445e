"""Apptainer's and Singularity's images: SIF files and sandboxes."""

from __future__ import annotations

import os
from collections.abc import Sequence

from envcheck.core.filesystem import DirectoryFileSystem, Unreadable
from envcheck.core.subjects.apptainer.data import ENV_FOLDER
from envcheck.errors import TargetError
from envcheck.targets.apptainer.runtime import find_runtime
from envcheck.targets.apptainer.sif import is_sif, read_sif
from envcheck.targets.apptainer.target import Sandbox, SifFile, launch_of
from envcheck.targets.base import Target
from envcheck.targets.folder.target import Folder

__all__ = ["open_apptainer"]


def open_apptainer(path: str, options: Sequence[str] = ()) -> Target | None:
    """None if the path holds something else. Raises TargetError."""
    try:
        if os.path.isfile(path) and is_sif(path):
            return SifFile(path, read_sif(path), find_runtime(), options)
        if not (os.path.isdir(path) and DirectoryFileSystem(path).is_folder(ENV_FOLDER)):
            return None
        runtime = find_runtime()
        return (
            Sandbox(path, runtime, options)
            if runtime
            else Folder(path, launch_of("folder", DirectoryFileSystem(path)))
        )
    except Unreadable as error:
        raise TargetError(f"{path} cannot be read: {error}") from None
    except TargetError as error:
        raise TargetError(f"{path}: {error}") from None
