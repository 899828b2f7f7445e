"""Which step of an image's build brought a file or a variable."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Layer:
    digest: str  # of its tar, as `docker image inspect` lists it
    instruction: str = ""  # shortened and masked; empty if the image's history does not tell


@dataclass(frozen=True)
class Setting:
    """An ENV instruction, cut down to one variable."""

    step: int  # its place in the image's history, from 1
    instruction: str
    folders: tuple[str, ...] = ()  # those that it added to a search path


@dataclass(frozen=True)
class History:
    layers: tuple[Layer, ...] = ()  # the lowest first; none where the layers were not at hand
    files: dict[str, int] = field(
        default_factory=dict
    )  # those that the facts name, and their layer, from 1
    variables: dict[str, tuple[Setting, ...]] = field(
        default_factory=dict
    )  # the last of each gave the value
