"""Matrices: what a target must have, read from TOML. docs/matrix.md describes the format."""

from envcheck.matrix.files import list_shipped, load
from envcheck.matrix.keys import constrain
from envcheck.matrix.model import (
    ANY,
    Host,
    Matrix,
    PlanNames,
    Versions,
    Waiver,
    When,
    describe_versions,
)

__all__ = [
    "ANY",
    "Host",
    "Matrix",
    "PlanNames",
    "Versions",
    "Waiver",
    "When",
    "constrain",
    "describe_versions",
    "list_shipped",
    "load",
]
