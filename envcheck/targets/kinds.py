"""Tells from its name what kind of target the user means, without opening it.

A scheme is tried first, then the word `node`, then a path, then an image.
"""

from __future__ import annotations

import os
import re
from enum import Enum, auto

from envcheck.core.subjects.apptainer.data import ENV_FOLDER
from envcheck.targets.apptainer.sif import is_sif
from envcheck.targets.archive.target import is_layout
from envcheck.targets.pipes import is_pipe
from envcheck.targets.saved.target import file_of, is_saved

_SCHEME = re.compile(r"([A-Za-z][\w+.-]*)://(.*)", re.DOTALL)
_FILE_ENDINGS = (".tar", ".tar.gz", ".tgz", ".tar.zst", ".sif", ".json")


class Kind(Enum):
    NODE = auto()
    IMAGE = auto()
    CONTAINER = auto()
    SSH = auto()
    SLURM = auto()
    UNKNOWN_SCHEME = auto()
    PIPE = auto()
    SAVED = auto()
    ARCHIVE = auto()
    APPTAINER = auto()
    ROOT = auto()  # or a path at which there is nothing


_SCHEMES = {"docker": Kind.IMAGE, "container": Kind.CONTAINER, "ssh": Kind.SSH, "slurm": Kind.SLURM}


def kind_of(text: str) -> Kind:
    scheme, _ = split_scheme(text)
    if scheme:
        return _SCHEMES.get(scheme, Kind.UNKNOWN_SCHEME)
    if text == "node":
        return Kind.NODE
    if is_pipe(file_of(text)):
        return Kind.PIPE
    if is_saved(text):
        return Kind.SAVED
    if split_image_in_archive(text):
        return Kind.ARCHIVE
    if os.path.lexists(text) or _looks_like_a_path(text):
        return _kind_of_path(text)
    return Kind.IMAGE


def split_scheme(text: str) -> tuple[str, str]:
    """Return the scheme, which is empty if there is none, and the rest."""
    match = _SCHEME.fullmatch(text)
    return (match[1], match[2]) if match else ("", text)


def split_image_in_archive(text: str) -> tuple[str, str] | None:
    """Split PATH:NAME. The path must look like one, or a file named `train` would hide the image train:1.4."""
    if os.path.lexists(text):
        return None

    for colon in re.finditer(":(?=.)", text):
        path, name = text[: colon.start()], text[colon.end() :]
        if _looks_like_a_path(path) and (os.path.isfile(path) or is_layout(path)):
            return path, name
    return None


def _looks_like_a_path(text: str) -> bool:
    return text.startswith(("/", ".", "~")) or (text.endswith(_FILE_ENDINGS) and ":" not in text)


def _kind_of_path(path: str) -> Kind:
    if not os.path.exists(path):
        return Kind.ROOT
    if not os.path.isdir(path):
        return Kind.APPTAINER if os.path.isfile(path) and is_sif(path) else Kind.ARCHIVE
    if os.path.lexists(path + ENV_FOLDER):
        return Kind.APPTAINER
    return Kind.ARCHIVE if is_layout(path) else Kind.ROOT
