"""Findings to waive."""

from dataclasses import replace

from envcheck.core.findings import Finding, Outcome

FAULT = Finding(
    "library-missing", "libx[1].so", Outcome.FAIL, "It is missing.", declared=True, target="a"
)


CUDNN, NCCL, UCX = "libcudnn.so.9", "libnccl.so.2", "libucp.so.0"
GROUP = replace(FAULT, subject=f"{CUDNN}, {NCCL}", subjects=(CUDNN, NCCL))
