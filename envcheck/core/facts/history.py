"""Which step of an image's build brought a file or a variable."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Layer:
    """One layer of an image, and the instruction that made it."""

    digest: str  # of its tar, as `docker image inspect` lists it
    instruction: str = ""  # shortened and masked; empty if the image's history does not tell
    step: int = 0  # its place in the image's history, from 1; 0 if the history does not tell
    line: int = 0  # of its instruction in the Dockerfile; 0 if that is not known


@dataclass(frozen=True)
class Setting:
    """The part of an ENV instruction that sets one variable."""

    step: int  # its place in the image's history, from 1
    instruction: str
    folders: tuple[str, ...] = ()  # those that it added to a search path
    line: int = 0  # of its instruction in the Dockerfile; 0 if that is not known


@dataclass(frozen=True)
class DockerfileMatch:
    """How well the file that --dockerfile names fits an image's history."""

    path: str
    has_history: bool = True
    is_exact: bool = True  # whether the history ends with all the instructions of a build
    lines: tuple[int, ...] = ()  # of the instructions that were matched to a step
    layer_error: str = ""  # why the engine's layers could not be read


@dataclass(frozen=True)
class History:
    """The steps of an image's build that brought its files and variables."""

    layers: tuple[Layer, ...] = ()  # the lowest first; none where the layers were not available
    # For each file that the facts name, the number of its layer, from 1
    files: dict[str, int] = field(default_factory=dict)
    # For each file that the facts name and that a layer removed, the number of that layer
    removed: dict[str, int] = field(default_factory=dict)
    # The settings of each variable, of which the last gave its value
    variables: dict[str, tuple[Setting, ...]] = field(default_factory=dict)
    dockerfile: DockerfileMatch | None = None
    # Each step as the builder recorded it. These may hold secrets, so they are never stored.
    steps: tuple[str, ...] = field(
        default=(), compare=False, repr=False, metadata={"stored": False}
    )
