"""NVIDIA's real stubs and libraries, from conda-forge."""

from tests.support.images import cached, run
from tests.support.needs import need_tool

STUBS = "/usr/local/cuda/lib64/stubs"


def conda(*packages):
    create = (
        need_tool("micromamba"),
        "create",
        "--yes",
        "--quiet",
        "--channel=conda-forge",
        "--no-deps",
    )
    return cached(
        "conda-" + "-".join(packages),
        lambda path: run(*create, "--always-copy", "--prefix", path, *packages),
    )
