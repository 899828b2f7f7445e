"""What the facts were gathered for, so that saved ones answer only that."""

from __future__ import annotations

from dataclasses import dataclass, field

from envcheck.core.kinds import Tier


@dataclass(frozen=True)
class Asked:
    tier: Tier | None = None  # if the user named one
    imports: tuple[str, ...] = ()
    commands: tuple[str, ...] = ()
    checks: dict[str, str] = field(
        default_factory=dict
    )  # a hash of each one's definition, which may hold a secret
