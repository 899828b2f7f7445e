"""ROCm."""

from __future__ import annotations

from envcheck.core.knowledge.spec import Spec

COMPONENTS: tuple[Spec, ...] = ()
