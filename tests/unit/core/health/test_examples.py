"""The example Dockerfile waits for the check's own deadline."""

import re

from envcheck.core.health.command import TIMEOUT
from tests.support.project import EXAMPLES


def test_docker_waits_for_the_checks_own_deadline():
    seconds = re.search(
        r"(?m)^HEALTHCHECK --timeout=(\d+)s ", (EXAMPLES / "Dockerfile").read_text()
    )[1]
    assert int(seconds) > TIMEOUT + 2
