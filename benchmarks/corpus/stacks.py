"""The healthy stacks, each with a job that loads all it can on a machine without a GPU."""

from typing import NamedTuple

from benchmarks.corpus import parts
from benchmarks.corpus.image import Image

TORCH = """
import ctypes, glob, torch
assert torch.version.cuda and torch.zeros(1).numpy().size
assert torch.backends.cudnn.version() and torch.cuda.nccl.version()
for path in glob.glob(torch.__path__[0] + "/lib/libtorch_cuda_linalg.so"):
    ctypes.CDLL(path)
"""
VISION = """
import torchvision
torchvision.ops.nms(torch.zeros(1, 4), torch.zeros(1), 0.5)
"""
ANY_VISION = """
import glob
for path in glob.glob(torch.__path__[0] + "vision/_C.so"):
    torch.ops.load_library(path)
"""
AUDIO = "import torchaudio\n"
TRITON = "import triton\n"
VLLM = """
import vllm._C, vllm._moe_C, vllm.vllm_flash_attn._vllm_fa2_C, xformers
torch.ops.load_library(xformers.__path__[0] + "/_C.so")
"""
# TensorFlow's own search for CUDA, which it reaches only once it has found a GPU. A status of 1 is
# OK.
TENSORFLOW = """
import ctypes, os, tensorflow
framework = ctypes.CDLL(os.path.dirname(tensorflow.__file__) + "/libtensorflow_framework.so.2")
status = ctypes.c_size_t()
framework._ZN3tsl8internal9DsoLoader22TryDlopenCUDALibrariesEv(ctypes.byref(status))
assert status.value == 1, "Cannot dlopen some GPU libraries"
"""
JAX = """
import ctypes, jax, jax_plugins.xla_cuda12 as plugin
plugin._load_nvidia_libraries()
ctypes.CDLL(plugin.__path__[0] + "/xla_cuda_plugin.so")
from jax_cuda12_plugin import _versions as cuda
for name in ("cublas", "cufft", "cusolver", "cusparse"):
    assert getattr(cuda, name + "_get_version")() > 0, name
loaded, built = cuda.cudnn_get_version(), cuda.cudnn_build_version()
assert loaded // 100 >= built // 100, "cuDNN is older than JAX's"
"""
ONNXRUNTIME = """
import ctypes, onnxruntime
onnxruntime.preload_dlls()
assert "CUDAExecutionProvider" in onnxruntime.get_available_providers(), "no CUDA provider"
ctypes.CDLL("libcudnn.so.9")
shared = onnxruntime.__path__[0] + "/capi/libonnxruntime_providers_shared.so"
ctypes.CDLL(shared, ctypes.RTLD_GLOBAL)
ctypes.CDLL(onnxruntime.__path__[0] + "/capi/libonnxruntime_providers_cuda.so")
"""
CUPY = """
import cupy
from cupy.cuda import cublas, cufft, cusolver, cusparse, nvrtc
nvrtc.getVersion()
"""
HOROVOD = """
import torch, horovod.torch as hvd
hvd.init()
assert hvd.allreduce(torch.ones(1), op=hvd.Sum).numpy()[0] == 2, "the ranks did not meet"
"""
MPI = """
from mpi4py import MPI
assert MPI.COMM_WORLD.allreduce(1) == 2, "the ranks did not meet"
"""
# The file that bitsandbytes picks once it sees a GPU
BITSANDBYTES = """
import ctypes, os, torch, bitsandbytes, transformers, deepspeed
release = os.environ.get("BNB_CUDA_VERSION") or torch.version.cuda.replace(".", "")
ctypes.CDLL(f"{bitsandbytes.__path__[0]}/libbitsandbytes_cuda{release}.so")
"""
SGLANG_KERNEL = "import torch, sgl_kernel\n"
# CTranslate2 opens cuBLAS by name at its first call on a GPU.
FASTER_WHISPER = """
import ctypes, faster_whisper
ctypes.CDLL("libcublas.so.12")
"""
OPENMM = """
import openmm
assert openmm.Platform.getPlatformByName("CUDA")
"""
CUDA_WHEELS = {"LD_LIBRARY_PATH": "{site}/nvidia/cublas/lib:{site}/nvidia/cudnn/lib"}
OPEN_MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_plm_rsh_agent": "sh",
    "PRTE_MCA_plm_ssh_agent": "sh",
}
# Without preload_dlls(), the loader finds no cuBLAS for the provider.
NEEDS_PRELOAD = ("library-preload", "onnxruntime")
# Horovod itself warns of this on import.
OTHER_TORCH = ("build-stamp", "horovod for torch")
# The wheel is tagged for every Python from 3.10 on, and this one file is for 3.10 alone.
OTHER_PYTHON = ("library-damaged", "infllm_ops.cpython-310-x86_64-linux-gnu.so")


class Stack(NamedTuple):
    name: str
    shown: str  # the packages whose versions the table gives
    job: str
    wheels: str = ""  # a file in `pins`
    conda: str = ""
    python: str = "3.11"
    ranks: bool = False  # the job runs under mpirun
    warnings: tuple[
        tuple[str, str], ...
    ] = ()  # the rule and subject of those that were checked, and are true
    variables: tuple[tuple[str, str], ...] = ()
    breaks_at_exec: bool = False  # its breakages are judged at that tier too

    def build(self, folder):
        """The image, and the versions that are really in it."""
        base = "nopython" if self.python == "3.8" else "bookworm"
        image, versions = (
            Image(folder, base, self.python, parts.scratch() / "bytecode" / self.name),
            {},
        )
        if self.conda:
            image.add_conda(parts.conda(self.conda))
            versions |= parts.versions(parts.conda(self.conda))
        if self.wheels:
            image.add_wheels(parts.wheels(self.wheels, self.python))
            versions |= parts.versions(parts.wheels(self.wheels, self.python))
        return image.set(**dict(self.variables)), versions

    @property
    def command(self):
        launcher = (
            ("env", *map("=".join, OPEN_MPI.items()), "mpirun", "-n", "2") if self.ranks else ()
        )
        return (*launcher, "python3", "-c", self.job)


STACKS = (
    Stack("torch-cu13", "torch torchvision triton", TORCH + VISION + TRITON, "torch-cu13"),
    Stack(
        "torch-cu12",
        "torch torchvision torchaudio triton",
        TORCH + VISION + AUDIO + TRITON,
        "torch-cu12",
    ),
    Stack(
        "torch-py38", "python torch torchvision", TORCH + VISION, "torch-py38", "python38", "3.8"
    ),
    Stack("tensorflow", "tensorflow nvidia-cudnn-cu12", TENSORFLOW, "tensorflow"),
    Stack("jax", "jax nvidia-cudnn-cu12", JAX, "jax"),
    Stack("onnxruntime", "onnxruntime-gpu", ONNXRUNTIME, "onnxruntime", warnings=(NEEDS_PRELOAD,)),
    Stack("cupy", "cupy-cuda12x nvmath-python", CUPY, "cupy"),
    Stack("vllm", "vllm xformers torch ray", TORCH + VLLM, "vllm"),
    Stack("conda-torch", "pytorch cuda-version", TORCH + ANY_VISION, conda="conda-torch"),
    Stack(
        "horovod",
        "horovod pytorch mpich",
        HOROVOD,
        conda="horovod",
        python="3.9",
        ranks=True,
        warnings=(OTHER_TORCH,),
    ),
    Stack("openmpi-ucx", "openmpi ucx mpi4py", MPI, conda="openmpi-ucx", ranks=True),
    Stack(
        "bitsandbytes",
        "bitsandbytes deepspeed transformers torch",
        BITSANDBYTES,
        "bitsandbytes",
        breaks_at_exec=True,
    ),
    Stack(
        "sglang-kernel",
        "sglang-kernel torch",
        SGLANG_KERNEL,
        "sglang-kernel",
        warnings=(OTHER_PYTHON,),
        breaks_at_exec=True,
    ),
    Stack(
        "faster-whisper",
        "faster-whisper ctranslate2",
        FASTER_WHISPER,
        "faster-whisper",
        variables=tuple(CUDA_WHEELS.items()),
        breaks_at_exec=True,
    ),
    Stack("openmm", "openmm cuda-nvrtc", OPENMM, conda="openmm", breaks_at_exec=True),
)
