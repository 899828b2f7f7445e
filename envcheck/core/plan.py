"""What the collector is told: how the job starts, and what to look at."""

from __future__ import annotations

from dataclasses import dataclass, field

TIERS = ("static", "exec", "gpu")
DOCKER_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


@dataclass(frozen=True)
class Launch:
    """How a job starts on the target."""

    kind: str  # image, container, node or folder
    env: dict[str, str]
    workdir: str = "/"
    entrypoint: tuple[str, ...] = ()
    cmd: tuple[str, ...] = ()
    user: str = ""
    # Whether a file that the collector may not read is one that the job may not read either.
    as_job_user: bool = True
    # Whether process 1 is the container's own, so that its environment is the job's.
    own_init: bool = False

    @property
    def at_rest(self) -> bool:
        """Whether the files are an image's own, with nothing mounted or injected by a host."""
        return self.kind in ("image", "folder")


@dataclass(frozen=True)
class Plan:
    """What to look at. Everything that is there by itself is looked at without being named."""

    tier: str = "static"
    python: str | None = None
    env: dict[str, str] = field(default_factory=dict)  # set for the job, over the target's own
    imports: tuple[str, ...] = ()
    commands: tuple[str, ...] = ()
    variables: tuple[str, ...] = ()  # kept in the facts, beside the allowlist
    timeout: float = 120.0  # seconds for each child

    @property
    def executes(self) -> bool:
        return self.tier != "static"
