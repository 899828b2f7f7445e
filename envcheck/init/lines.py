"""One line of a matrix that is being drafted."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from envcheck.core.findings import Finding
from envcheck.matrix import Matrix
from envcheck.matrix.hosts import with_hosts
from envcheck.matrix.keys import extend_matrix
from envcheck.matrix.location import KeyLocation

TOP_LEVEL = ""  # the table of a line that stands above the first [table]


class MatrixLine(NamedTuple):
    table: str
    key: str
    value: object
    comment: str = ""
    active: bool = True  # otherwise it is printed as a comment

    def comment_out(self, cause: Finding) -> "MatrixLine":
        """Return this line as an inactive one, whose comment names the finding that it caused."""
        comment = f"left out, because it causes {cause.outcome.value} {cause.rule} {cause.subject}"
        return self._replace(comment=comment, active=False)


def apply_lines(base: Matrix, lines: Iterable[MatrixLine]) -> Matrix:
    """Return the matrix that a file of these lines would load to, if it extended `base`."""
    document: dict[str, Any] = {}
    for line in lines:
        if not line.active:
            continue
        if line.table == TOP_LEVEL:
            document[line.key] = line.value
        else:
            document.setdefault(line.table, {})[line.key] = line.value

    # [[allow]] is a list of tables, and the lines make one row of it.
    if "allow" in document:
        document["allow"] = [document["allow"]]

    matrix = extend_matrix(base, document, KeyLocation("the new matrix"))
    return with_hosts(matrix)
