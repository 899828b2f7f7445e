"""Ways in which users break the torch root, each held to the real loader or import."""

import functools
import shutil
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from benchmarks.speed import inputs
from benchmarks.speed.timing import Command, once, sandbox
from tests.support import rdma
from tests.support.files import Files
from tests.support.images import wheel

OLD_NCCL = "nvidia-nccl-cu11==2.14.3"
TORCH = "import torch"


class Fault(NamedTuple):
    name: str
    title: str
    clue: str  # a pattern: a tool that prints this points at the fault
    plant: Callable[[Files], object] | None = None
    proof: str = TORCH  # Python that works on the healthy root, and fails here
    env: Mapping[str, str] = {}
    driver: tuple[str, str] = ("580.65.06", "13000")  # the host's, and the CUDA that it supports

    def root(self) -> Path:
        return inputs.kept(f"fault-{self.name}", self._build) if self.plant else inputs.root()

    def _build(self, folder: Path) -> None:
        self.plant(inputs.copy_of_root(folder))
        _works_when_healthy(self.proof)
        once(
            Command(
                self.title, [*sandbox(folder, self.env), "python3", "-c", self.proof], "Error", (1,)
            )
        )


@functools.cache
def _works_when_healthy(proof: str) -> None:
    once(
        Command(f"`{proof}` on the healthy root", [*sandbox(inputs.root()), "python3", "-c", proof])
    )


def _only(root: Files, pattern: str) -> Path:
    (path,) = root.at("").glob(pattern)
    return path


def _uninstall(root: Files, distribution: str) -> None:
    info = _only(root, f"{distribution}-*.dist-info")
    for line in (info / "RECORD").read_text().splitlines():
        root.at(line.partition(",")[0]).unlink(missing_ok=True)
    shutil.rmtree(info)


def _swap(root: Files, distribution: str, requirement: str) -> None:
    _uninstall(root, distribution)
    with zipfile.ZipFile(wheel(requirement, "--python-version=3.11")) as archive:
        for name in (name for name in archive.namelist() if not name.endswith("/")):
            root.write(name, archive.read(name))


def _second_nccl(root: Files) -> None:
    rdma.install_nccl(Files(root.folder, "/opt/nccl"), OLD_NCCL)


def _opening(pattern: str) -> str:
    """As a job does at its first use of a GPU."""
    return f"import ctypes, glob, torch; ctypes.CDLL(glob.glob({f'{inputs.SITE}/{pattern}'!r})[0])"


HEALTHY = Fault("healthy", "None: the healthy root", "")
FAULTS = (
    Fault(
        "nccl-preloaded",
        "NCCL 2.14 in `LD_PRELOAD` hides the wheel's",
        "nccl",
        _second_nccl,
        env={"LD_PRELOAD": "/opt/nccl/nvidia/nccl/lib/libnccl.so.2"},
    ),
    Fault(
        "nccl-overwritten",
        "NCCL's cu11 wheel overwrote it",
        "nccl",
        lambda root: rdma.install_nccl(root, OLD_NCCL),
    ),
    Fault(
        "cuda-major",
        "CUDA 12's runtime in place of 13's",
        r"cudart|cuda.runtime",
        lambda root: _swap(root, "nvidia_cuda_runtime", "nvidia-cuda-runtime-cu12==12.4.127"),
    ),
    Fault(
        "cusolver-deleted",
        "libcusolver deleted, which `torch.linalg` opens late",
        "cusolver",
        lambda root: _only(root, "nvidia/*/lib/libcusolver.so.*").unlink(),
        _opening("torch/lib/libtorch_cuda_linalg.so"),
    ),
    Fault(
        "cudnn-emptied",
        "libcudnn_ops emptied, which cuDNN opens late",
        "cudnn",
        lambda root: root.write("nvidia/cudnn/lib/libcudnn_ops.so.9"),
        _opening("nvidia/cudnn/lib/libcudnn_ops.so.9"),
    ),
    Fault(
        "torchvision-old",
        "torchvision for torch 2.4",
        "torchvision",
        lambda root: _swap(root, "torchvision", "torchvision==0.19.1"),
        "import torchvision",
    ),
    Fault(
        "requirement-gone",
        "typing_extensions uninstalled",
        "typing.extensions",
        lambda root: _uninstall(root, "typing_extensions"),
    ),
    # NVIDIA's release notes are the judge here: CUDA 13 needs driver 580.
    Fault(
        "old-driver",
        "A host whose driver ends at CUDA 12.2",
        r"535|12\.2",
        driver=("535.104.05", "12020"),
    ),
)
