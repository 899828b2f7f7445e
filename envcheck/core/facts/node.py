"""The devices and launch settings of the machine on which the job runs.

They are defined in `core.health`, which must not pay for importing the other facts.
"""

from __future__ import annotations

from envcheck.core.health.records import Driver, Gpu, Limits, Node, Port

__all__ = ["Driver", "Gpu", "Limits", "Node", "Port"]
