"""CUDA releases and the drivers and GPUs that they go with. A site adds its own under `[vendor.cuda]` in a matrix.

Sources: NVIDIA's CUDA release notes, docs.nvidia.com/deploy/cuda-compatibility and the cuDNN support matrices;
JuliaGPU/CUDA.jl, CUDACore/src/compatibility.jl, for PTX and compute capabilities. Read on 2026-12-25.
"""

from __future__ import annotations

from typing import NamedTuple


class Toolkit(NamedTuple):
    release: str
    driver: str  # the first that came with it, which is the first to know its PTX
    ptx: str
    floor: str  # the lowest driver on which it runs, through minor-version compatibility
    lowest_sm: int  # that its math libraries serve


def _major(floor: str, lowest_sm: int, *rows: str) -> tuple[Toolkit, ...]:
    split = (row.split() for row in rows)
    return tuple(
        Toolkit(release, driver, ptx, floor or driver, lowest_sm) for release, driver, ptx in split
    )


TOOLKITS = (
    *_major("", 30, "9.0 384.81 6.0", "9.1 390.46 6.1", "9.2 396.26 6.2"),
    *_major("", 30, "10.0 410.48 6.3", "10.1 418.39 6.4", "10.2 440.33 6.5"),
    *_major("450.36.06", 35, "11.0 450.36.06 7.0"),
    *_major(
        "450.80.02",
        35,
        "11.1 455.23 7.1",
        "11.2 460.27.03 7.2",
        "11.3 465.19.01 7.3",
        "11.4 470.42.01 7.4",
    ),
    *_major(
        "450.80.02",
        35,
        "11.5 495.29.05 7.5",
        "11.6 510.39.01 7.6",
        "11.7 515.43.04 7.7",
        "11.8 520.61.05 7.8",
    ),
    *_major(
        "525.60.13",
        50,
        "12.0 525.60.13 8.0",
        "12.1 530.30.02 8.1",
        "12.2 535.54.03 8.2",
        "12.3 545.23.06 8.3",
    ),
    *_major("525.60.13", 50, "12.4 550.54.14 8.4", "12.5 555.42.02 8.5", "12.6 560.28.03 8.5"),
    # 12.7 is a driver branch for which no toolkit was released.
    *_major("525.60.13", 50, "12.7 565 8.6", "12.8 570.26 8.7", "12.9 575.51.03 8.8"),
    *_major(
        "580",
        75,
        "13.0 580.65.06 9.0",
        "13.1 590.44.01 9.1",
        "13.2 595.45.04 9.2",
        "13.3 610.43.02 9.3",
    ),
    *_major("580", 75, "13.4 615 9.4", "13.5 620 9.5"),
)

# JetPack 6 keeps branch 540 while its CUDA moves on. From each of these drivers on, the release that it runs.
# Source: published output of nvidia-smi on Orin, as in ollama/ollama#9503. Read on 2026-12-29.
JETPACK_RELEASES = (("540.4", "12.6"),)

# The first CUDA release that knows each compute capability. Its driver is the first to run the GPU.
FIRST_RELEASE = {
    75: "10.0",
    80: "11.0",
    86: "11.1",
    87: "11.4",
    89: "11.8",
    90: "11.8",
    100: "12.8",
    120: "12.8",
    103: "12.9",
    121: "12.9",
    88: "13.0",
    110: "13.0",
    107: "13.4",
}
# The last driver branch for GPUs up to each compute capability
LAST_BRANCH = ((37, 470), (72, 580))
# From this cuDNN on, the lowest compute capability
CUDNN_LOWEST_SM = (((9, 11), 75), ((9, 0), 50), ((8, 0), 35))
# Where a forward-compatibility library does not list them itself: the last CUDA that each branch accepts one for
LAST_COMPAT = {
    418: "11.6",
    440: "11.4",
    450: "12.2",
    460: "11.6",
    470: "12.6",
    510: "12.1",
    515: "12.1",
    525: "12.3",
}
# Branches that the 12.9 library still lists, and so that every older one accepts
LONG_LIVED = (535, 550, 560, 565, 570)
