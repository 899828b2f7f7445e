"""GPU models. A site adds its own under `[vendor.gpus]` in a matrix.

Sources: developer.nvidia.com/cuda-gpus and /cuda-legacy-gpus; NVIDIA/open-gpu-kernel-modules,
src/nvidia/generated/g_nv_name_released.h of 515.43.04 and 595.45.04, whose PCI IDs show which
models share a generation; ROCm/ROCm, docs/reference/gpu-arch-specs.rst. Read on 2026-12-31.
"""

from __future__ import annotations

from typing import NamedTuple

from envcheck.core.cpus import Cpu
from envcheck.core.kinds import Stack

# What `brand=` in NVIDIA_REQUIRE_* matches, by product line. NVML calls newer data-centre models
# "nvidia" and older ones "tesla".
BRANDS = {
    "data-center": ("tesla", "nvidia"),
    "workstation": ("quadro", "quadrortx", "nvidiartx"),
    "geforce": ("geforce", "geforcertx"),
    "titan": ("titan", "titanrtx"),
    "jetson": (),
}


class Gpu(NamedTuple):
    """A model of GPU."""

    model: str
    arch: str  # sm_80, or gfx90a with any of :xnack+ and :sramecc+
    line: str = ""  # a key of BRANDS; empty if it is not known, as for a bare sm_80
    cpu: Cpu | None = None  # if it comes with only one

    @property
    def stack(self) -> Stack:
        return "rocm" if self.arch.startswith("gfx") else "cuda"

    @property
    def sm(self) -> int:
        """The compute capability of an NVIDIA GPU, such as 80 for sm_80."""
        return int(self.arch[len("sm_") :])


# Columns: architecture, product line, models. Reports name an architecture after its first model,
# so the best known one comes first.
_MODELS = (
    ("sm_30", "data-center", "K10"),
    ("sm_35", "data-center", "K20, K40"),
    ("sm_37", "data-center", "K80"),
    ("sm_50", "geforce", "GTX 750, GTX 745, GTX 850M, GTX 950M, GTX 960M, MX110, MX130"),
    ("sm_50", "data-center", "M10"),
    ("sm_50", "workstation", "Quadro K620, Quadro K1200, Quadro K2200, Quadro M1200"),
    ("sm_52", "data-center", "M40, M60, M4, M6"),
    ("sm_52", "geforce", "GTX 950, GTX 960, GTX 970, GTX 980, GTX 965M, GTX 970M, GTX 980M"),
    ("sm_52", "titan", "GTX Titan X"),
    ("sm_52", "workstation", "Quadro M2000, Quadro M4000, Quadro M5000, Quadro M6000"),
    ("sm_53", "jetson", "Jetson Nano"),
    ("sm_60", "data-center", "P100"),
    ("sm_60", "workstation", "Quadro GP100"),
    ("sm_61", "data-center", "P4, P40, P6"),
    ("sm_61", "geforce", "GTX 1050, GTX 1060, GTX 1070, GTX 1080, GT 1010, GT 1030"),
    ("sm_61", "geforce", "MX150, MX230, MX250, MX330, MX350"),
    ("sm_61", "titan", "Titan X Pascal, Titan Xp"),
    ("sm_61", "workstation", "Quadro P400, Quadro P500, Quadro P520, Quadro P600, Quadro P620"),
    ("sm_61", "workstation", "Quadro P1000, Quadro P2000, Quadro P2200, Quadro P3000"),
    ("sm_61", "workstation", "Quadro P3200, Quadro P4000, Quadro P4200, Quadro P5000"),
    ("sm_61", "workstation", "Quadro P5200, Quadro P6000"),
    ("sm_62", "jetson", "Jetson TX2"),
    ("sm_70", "data-center", "V100, V100S, PG500, PG503"),
    ("sm_70", "titan", "Titan V"),
    ("sm_70", "workstation", "Quadro GV100"),
    ("sm_72", "jetson", "Jetson Xavier"),
    ("sm_75", "data-center", "T4, T4G, T10"),
    ("sm_75", "geforce", "GTX 1630, GTX 1650, GTX 1660, RTX 2060, RTX 2070, RTX 2080"),
    ("sm_75", "geforce", "MX450, MX550"),
    ("sm_75", "titan", "Titan RTX"),
    ("sm_75", "workstation", "Quadro RTX 4000, Quadro RTX 5000, Quadro RTX 6000, Quadro RTX 8000"),
    ("sm_75", "workstation", "Quadro RTX 3000, Quadro T2000, DGX Display"),
    ("sm_75", "workstation", "T400, T400E, T500, T550, T600, T1000, T1200"),
    ("sm_75", "", "GRID RTX 6000, GRID RTX 6000P, GRID RTX 8000P"),
    ("sm_75", "", "CMP 30HX, CMP 40HX, CMP 50HX, Matrox D2450, Matrox D2480"),
    ("sm_80", "data-center", "A100, A30, A800, AX800, PG506, PG509"),
    ("sm_86", "data-center", "A10, A2, A10G, A10M, A16, A40"),
    ("sm_86", "geforce", "RTX 3050, RTX 3060, RTX 3070, RTX 3080, RTX 3090"),
    ("sm_86", "geforce", "RTX 2050, MX570"),
    ("sm_86", "workstation", "RTX A2000, RTX A4000, RTX A4500, RTX A5000, RTX A6000"),
    ("sm_86", "workstation", "RTX A400, RTX A500, RTX A1000, RTX A3000, RTX A4000H, RTX A5500"),
    ("sm_86", "", "CMP 70HX, CMP 90HX"),
    ("sm_87", "jetson", "Jetson Orin"),
    ("sm_89", "data-center", "L4, L2, L20, L40, L40S, L40G"),
    (
        "sm_89",
        "geforce",
        "RTX 4050, RTX 4060, RTX 4070, RTX 4080, RTX 4090, RTX 4090 D, RTX 3050 A",
    ),
    ("sm_89", "workstation", "RTX 2000 Ada, RTX 4000 Ada, RTX 4500 Ada, RTX 5000 Ada"),
    ("sm_89", "workstation", "RTX 6000 Ada, RTX 5880 Ada, RTX 2000E Ada"),
    ("sm_89", "workstation", "RTX 500 Ada, RTX 1000 Ada, RTX 3000 Ada, RTX 3500 Ada"),
    ("sm_90", "data-center", "H100, H200, GH200, H20, H800"),
    ("sm_100", "data-center", "B200, GB200, B100"),
    ("sm_100", "", "DRIVE P2021"),
    ("sm_103", "data-center", "B300, GB300"),
    ("sm_110", "jetson", "Jetson Thor, Jetson T4000, Jetson T5000"),
    ("sm_120", "geforce", "RTX 5050, RTX 5060, RTX 5070, RTX 5080, RTX 5090, RTX 5090 D"),
    ("sm_120", "workstation", "RTX PRO 2000, RTX PRO 4000, RTX PRO 4500"),
    ("sm_120", "workstation", "RTX PRO 5000, RTX PRO 6000, RTX 6000D"),
    ("sm_120", "workstation", "RTX PRO 500, RTX PRO 1000, RTX PRO 3000"),
    ("sm_121", "", "GB10, DGX Spark"),
    ("gfx900", "data-center", "MI25"),
    ("gfx906", "data-center", "MI50, MI60"),
    ("gfx906", "", "Radeon VII"),
    ("gfx908", "data-center", "MI100"),
    ("gfx90a", "data-center", "MI210, MI250, MI250X"),
    ("gfx942", "data-center", "MI300A, MI300X, MI308X, MI325X, MI300"),
    ("gfx950", "data-center", "MI350X, MI355X"),
    ("gfx1030", "", "W6800, V620, RX 6800, RX 6900, RX 6950"),
    ("gfx1031", "", "RX 6700, RX 6750"),
    ("gfx1032", "", "RX 6600, RX 6650, W6600"),
    ("gfx1100", "", "RX 7900, W7800, W7900"),
    ("gfx1101", "", "RX 7700, RX 7800, W7700, V710"),
    ("gfx1102", "", "RX 7600"),
    ("gfx1200", "", "RX 9060"),
    ("gfx1201", "", "RX 9070, R9700"),
)
# The GPUs that come with only one CPU, as every Jetson does too
_CPU_BY_MODEL: dict[str, Cpu] = {
    "GH200": "arm64",
    "GB200": "arm64",
    "GB300": "arm64",
    "GB10": "arm64",
    "DGX Spark": "arm64",
    "T4G": "arm64",  # made for AWS's Graviton instances
    "MI300A": "amd64",
}


def _find_cpu(model: str, line: str) -> Cpu | None:
    return "arm64" if line == "jetson" else _CPU_BY_MODEL.get(model)


GPUS = tuple(
    Gpu(model, arch, line, _find_cpu(model, line))
    for arch, line, models in _MODELS
    for model in models.split(", ")
)
