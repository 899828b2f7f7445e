"""The name under which `ChecksPlugin` is registered with pytest, and sent to xdist's workers.

It has a module of its own so that `hooks.py` can use it without importing the rest of envcheck.
"""

from __future__ import annotations

CHECKS_PLUGIN_NAME = "envcheck-checks"
