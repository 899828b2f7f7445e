"""Turns what a user names into something that facts can be gathered from.

A scheme is tried first, then the word `node`, then a path, then an image.
"""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from envcheck.errors import TargetError, UsageError
from envcheck.targets.apptainer import open_apptainer
from envcheck.targets.apptainer.sif import is_sif
from envcheck.targets.archives import Archive, is_layout
from envcheck.targets.archives.registry import open_image
from envcheck.targets.base import Target, silent
from envcheck.targets.containers import Container, architecture_of
from envcheck.targets.engine import Engine
from envcheck.targets.folder import Folder
from envcheck.targets.node import Node
from envcheck.targets.pipes import copy_of, is_pipe
from envcheck.targets.saved import file_of, is_saved, open_saved
from envcheck.targets.slurm import Slurm
from envcheck.targets.ssh import open_ssh
from envcheck.targets.transport import Progress

__all__ = ["KINDS", "Progress", "Target", "is_path", "open_target"]

KINDS = (
    "an image, docker://IMAGE, container://NAME, a root folder, a `docker save` or OCI archive, a SIF file, "
    "saved facts, ssh://HOST, slurm://PARTITION, or node"
)
_KINDS = f"A target is {KINDS}."
_FILE_ENDINGS = (".tar", ".tar.gz", ".tgz", ".tar.zst", ".sif", ".json")


def open_target(
    text: str | None,
    *,
    engine: str | None = None,
    platform: str | None = None,
    progress: Progress = silent,
    engine_options: Sequence[str] = (),
) -> Target:
    """Find a target, and pull it if it is an image that is absent. Raises TargetError or UsageError."""
    if platform is not None:
        architecture_of(platform)
    if text is None or text == "node":
        return Node()
    if match := re.fullmatch(r"([A-Za-z][\w+.-]*)://(.*)", text, re.DOTALL):
        scheme, name = match.groups()
    elif is_pipe(file_of(text)):
        return _open_copy(text, copy_of(file_of(text), progress), platform)
    elif is_saved(text):
        return open_saved(text)
    elif within := _image_in_archive(text):
        return Archive(text, *within, platform)
    elif os.path.lexists(text) or _looks_like_a_path(text):
        return open_apptainer(text, engine_options) or _open_path(text, platform)
    else:
        scheme, name = "docker", text
    if scheme == "ssh":
        return open_ssh(text, name, engine_options)
    if scheme == "slurm":
        return Slurm(text, name, engine_options)
    if scheme not in ("docker", "container"):
        raise UsageError(f"{text}: there is no scheme {scheme}://. {_KINDS}")
    if not re.fullmatch(r"[A-Za-z0-9\[][\w.:/@\[\]-]*", name, re.ASCII):
        raise UsageError(f"{name!r} is not the name of an image or container. {_KINDS}")
    if scheme == "container":
        return Container(text, name, Engine(engine))
    return open_image(text, name, engine, platform, progress, engine_options)


def is_path(text: str) -> bool:
    return os.path.lexists(text) or _image_in_archive(text) is not None


def _looks_like_a_path(text: str) -> bool:
    return text.startswith(("/", ".", "~")) or (text.endswith(_FILE_ENDINGS) and ":" not in text)


def _image_in_archive(text: str) -> tuple[str, str] | None:
    """PATH:NAME. The path must look like one, or a file named `train` would hide the image train:1.4."""
    splits = ((text[: colon.start()], text[colon.end() :]) for colon in re.finditer(":(?=.)", text))
    for path, name in () if os.path.lexists(text) else splits:
        if _looks_like_a_path(path) and (os.path.isfile(path) or is_layout(path)):
            return path, name
    return None


def _open_copy(text: str, copy: str, platform: str | None) -> Target:
    if is_sif(copy):
        raise TargetError(f"{text}: a SIF file cannot be read from a pipe. Save it to a file.")
    return open_saved(text, copy) if is_saved(copy) else Archive(text, copy, None, platform)


def _open_path(text: str, platform: str | None) -> Target:
    try:
        os.stat(text)
    except OSError as error:
        raise TargetError(f"{text}: {error.strerror}. {_KINDS}") from None
    if not os.path.isdir(text) or is_layout(text):
        return Archive(text, text, None, platform)
    return Folder(text)
