"""Matrices: what a target must have, read from TOML. docs/matrix.md describes the format."""

from envcheck.matrix.files import load, shipped
from envcheck.matrix.keys import constrain
from envcheck.matrix.model import ANY, Host, Matrix, PlanNames, Versions, Waiver, When, spell

__all__ = [
    "ANY",
    "Host",
    "Matrix",
    "PlanNames",
    "Versions",
    "Waiver",
    "When",
    "constrain",
    "load",
    "shipped",
    "spell",
]
