"""What the facts were gathered for, so that saved ones answer only that."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Asked:
    tier: str | None = None  # if the user named one
    imports: tuple[str, ...] = ()
    commands: tuple[str, ...] = ()
    checks: dict[str, str] = field(default_factory=dict)  # a hash of each one's definition, which may hold a secret
