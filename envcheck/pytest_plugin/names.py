"""The name under which the checks of a session are registered with pytest, and sent to xdist's workers."""

from __future__ import annotations

NAME = "envcheck-checks"
