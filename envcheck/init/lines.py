"""One line of a matrix that is being drafted."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from envcheck.core.findings import Finding
from envcheck.matrix import Matrix
from envcheck.matrix.hosts import with_hosts
from envcheck.matrix.keys import extend
from envcheck.matrix.place import KeyLocation


class MatrixLine(NamedTuple):
    table: str  # empty above the first one
    key: str
    value: object
    comment: str = ""
    active: bool = True  # otherwise it is printed as a comment

    def left_out(self, cause: Finding) -> "MatrixLine":
        comment = f"left out, as it gives {cause.outcome.value} {cause.rule} {cause.subject}"
        return self._replace(comment=comment, active=False)


def applied(base: Matrix, lines: Iterable[MatrixLine]) -> Matrix:
    """What a file of these lines that extends `base` loads to."""
    top: dict[str, Any] = {}
    for line in lines:
        if line.active:
            (top.setdefault(line.table, {}) if line.table else top)[line.key] = line.value
    if "allow" in top:
        top["allow"] = [top["allow"]]
    return with_hosts(extend(base, top, KeyLocation("the new matrix")))
