"""The parts of `typing` that Python 3.7 lacks. Only mypy needs them to be real."""

import sys

__all__ = ["Literal", "Protocol"]

if sys.version_info >= (3, 8):
    from typing import Literal, Protocol
else:

    class _LiteralOfStrings:
        def __getitem__(self, values: object) -> type:
            return str

    Literal = _LiteralOfStrings()
    Protocol = object
