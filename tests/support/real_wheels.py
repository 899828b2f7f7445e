"""Real wheels, installed with what they require."""

import sys

from tests.support.images import cached, run


def installed(*requirements):
    """A folder of packages for Debian 12's Python."""
    pip = (
        sys.executable,
        "-m",
        "pip",
        "install",
        "--python-version=3.11",
        "--only-binary=:all:",
        "--no-compile",
    )
    return cached(
        "site-" + "-".join(requirements),
        lambda folder: run(*pip, "--target", folder, *requirements),
    )
