"""What the facts were collected for, so that saved facts are not used to answer anything else."""

from __future__ import annotations

from dataclasses import dataclass, field

from envcheck.core.kinds import Tier


@dataclass(frozen=True)
class Asked:
    """The tier, imports, commands and checks that the facts were collected for."""

    tier: Tier | None = None  # if the user named one
    imports: tuple[str, ...] = ()
    commands: tuple[str, ...] = ()
    # A hash of each one's definition, which may hold a secret
    checks: dict[str, str] = field(default_factory=dict)
    python: str | None = None  # if the user named one
    command: str = ""  # a hash of the job's command line, if the user stated one
