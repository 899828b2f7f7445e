"""What `health` takes from a matrix."""

from envcheck.core.frameworks.health import with_frameworks
from envcheck.core.health.records import Expected
from envcheck.matrix.model import Matrix

_MAJORS = range(9, 100)


def expected_of(matrix: Matrix) -> Expected:
    wanted = matrix.require.get("cuda")
    majors = tuple(major for major in _MAJORS if wanted and wanted.accepts(str(major)) is not False)
    waivers = tuple((waiver.rule, waiver.subject) for waiver in matrix.waive)
    # A range without a lower bound says nothing of the driver that is needed.
    cuda = () if _MAJORS[0] in majors else majors

    return with_frameworks(
        Expected(matrix.accelerator, matrix.gpus, matrix.fabric, cuda=cuda, waive=waivers)
    )
