"""MPI and UCX."""

from __future__ import annotations

from envcheck.core.knowledge.spec import Call, Spec

COMPONENTS: tuple[Spec, ...] = (
    Spec(
        "ucx",
        "UCX",
        names=("libucp",),
        parts=("libuct", "libucs", "libucm"),
        call=Call("ucp_get_version_string", "text"),
        release_in_name=False,
        headers=("ucp/api/ucp_version.h",),
        macros=("UCP_API_MAJOR", "UCP_API_MINOR"),
        packages=r"ucx|libucx\d*(-cu\d+)?",
    ),
)
