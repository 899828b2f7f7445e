"""Turns what a user names into something that facts can be gathered from."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from envcheck.errors import TargetError, UsageError
from envcheck.model.progress import Progress
from envcheck.targets.apptainer.opening import open_apptainer
from envcheck.targets.apptainer.sif import is_sif
from envcheck.targets.archive.target import Archive
from envcheck.targets.base import Target, silent
from envcheck.targets.container.engine import Engine
from envcheck.targets.container.engine_images import architecture_of
from envcheck.targets.container.target import Container
from envcheck.targets.folder.target import Folder
from envcheck.targets.kinds import Kind, kind_of, split_image_in_archive, split_scheme
from envcheck.targets.node import LocalNode
from envcheck.targets.pipes import copy_of
from envcheck.targets.registry import open_image
from envcheck.targets.saved.target import file_of, is_saved, open_saved
from envcheck.targets.slurm.target import Slurm
from envcheck.targets.ssh.target import open_ssh

KINDS = (
    "an image, docker://IMAGE, container://NAME, a root folder, a `docker save` or OCI archive, a SIF file, "
    "saved facts, ssh://HOST, slurm://PARTITION, or node"
)
_KINDS = f"A target is {KINDS}."


def open_target(
    text: str | None,
    *,
    engine: str | None = None,
    platform: str | None = None,
    progress: Progress = silent,
    engine_options: Sequence[str] = (),
    timeout: float = 0.0,
) -> Target:
    """Find a target, and pull it if it is an image that is absent. Raises TargetError or UsageError.

    A remote node may take `timeout` seconds to start a command, and always a minute.
    """
    if platform is not None:
        architecture_of(platform)

    text = "node" if text is None else text
    kind = kind_of(text)
    scheme, name = split_scheme(text)
    if kind is Kind.NODE:
        return LocalNode()
    if kind is Kind.SSH:
        return open_ssh(text, name, engine_options, timeout)
    if kind is Kind.SLURM:
        return Slurm(text, name, engine_options, timeout)
    if kind is Kind.UNKNOWN_SCHEME:
        raise UsageError(f"{text}: there is no scheme {scheme}://. {_KINDS}")

    if kind is Kind.PIPE:
        return _open_copy(text, copy_of(file_of(text), progress), platform)
    if kind is Kind.SAVED:
        return open_saved(text)
    if kind is Kind.ARCHIVE:
        path, image = split_image_in_archive(text) or (text, None)
        return Archive(text, path, image, platform)
    if kind in (Kind.APPTAINER, Kind.ROOT):
        return open_apptainer(text, engine_options) or _open_root(text)

    if not re.fullmatch(r"[A-Za-z0-9\[][\w.:/@\[\]-]*", name, re.ASCII):
        raise UsageError(f"{name!r} is not the name of an image or container. {_KINDS}")
    if kind is Kind.CONTAINER:
        return Container(text, name, Engine(engine))
    return open_image(text, name, engine, platform, progress, engine_options)


def is_path(text: str) -> bool:
    return os.path.lexists(text) or split_image_in_archive(text) is not None


def _open_copy(text: str, copy: str, platform: str | None) -> Target:
    if is_sif(copy):
        raise TargetError(f"{text}: a SIF file cannot be read from a pipe. Save it to a file.")
    return open_saved(text, copy) if is_saved(copy) else Archive(text, copy, None, platform)


def _open_root(text: str) -> Target:
    try:
        os.stat(text)
    except OSError as error:
        raise TargetError(f"{text}: {error.strerror}. {_KINDS}") from None
    return Folder(text)
