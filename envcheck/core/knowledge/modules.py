"""Environment modules and the Cray PE."""

from __future__ import annotations

from envcheck.core.knowledge.spec import Spec

COMPONENTS: tuple[Spec, ...] = ()
