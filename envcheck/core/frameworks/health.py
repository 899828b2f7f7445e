"""What `health` takes from the frameworks."""

from envcheck.core.frameworks.registry import FRAMEWORKS
from envcheck.core.health.records import Expected


def with_frameworks(expected: Expected) -> Expected:
    return expected._replace(
        cuda_markers=tuple(
            framework.cuda_marker for framework in FRAMEWORKS if framework.cuda_marker
        ),
        rocm_wheels=tuple(framework.package for framework in FRAMEWORKS if framework.bundles_rocm),
    )
