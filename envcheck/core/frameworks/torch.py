"""PyTorch.

Sources: the wheels of torch 2.4 to 2.16. Read on 2026-12-25.
"""

from __future__ import annotations

import importlib
import posixpath
import re
import time
from typing import TYPE_CHECKING, Any, ClassVar, Mapping

from envcheck.core.facts.builds import Build
from envcheck.core.formats.constants import parse_literals
from envcheck.core.formats.sonames import stem
from envcheck.core.frameworks.base import BundledRocm, CudaMarker, Distributed, Framework
from envcheck.core.kinds import Accelerator, Stack
from envcheck.core.version import version_numbers

if TYPE_CHECKING:
    from envcheck.core.filesystem import FileSystem
    from envcheck.core.frameworks.protocols import ImportSimulation, Rank


_WHEEL_PRELOAD = re.compile(r"""["'](\w+)["']\s*[,:]\s*["'](lib[\w-]+\.so\.\*\[0-9\])["']""")
# The accelerators, by their name in version.py
_ACCELERATORS: dict[str, Accelerator] = {
    "cuda": "cuda",
    "hip": "rocm",
    "xpu": "xpu",
}


class Torch(Framework):
    module = "torch"
    title = "PyTorch"
    distributions = ("torch",)
    aliases = ("pytorch",)
    conda_name = "pytorch"
    programs = ("torchrun",)
    launcher = "torchrun"
    script_launchers: ClassVar[Mapping[str, str]] = dict.fromkeys(
        ("torchrun", "torch.distributed.run", "torch.distributed.launch"),
        "m module standalone run-path use-env",
    )

    import_files = ("_C.*so",)
    amdsmi_sources = ("cuda/__init__.py", "__init__.py")
    variables = "PYTORCH_SKIP_CUDNN_COMPATIBILITY_CHECK"
    questions = (("numpy", "module.zeros(1).numpy().size"),)
    gpu_questions = (
        ("sees a GPU", "module.cuda.is_available()"),
        ("built for CUDA", "module.version.cuda"),
        ("built for GPUs", "' '.join(module.cuda.get_arch_list())"),
        ("loads NCCL", "module.cuda.nccl.version()"),
        ("loads cuDNN", "module.backends.cudnn.version()"),
    )
    refusal = "cuDNN version incompatibility.*"  # torch/backends/cudnn/__init__.py

    first_use_files = ("lib/libtorch_cuda.so", "lib/libtorch_hip.so", "lib/libtorch_cuda_linalg.so")
    skip_version_check = "PYTORCH_SKIP_CUDNN_COMPATIBILITY_CHECK"

    main_libraries = r"libtorch_(cuda|hip)(_cu|_cpp)?\.so"
    rocm_kernels = "libtorch_hip"
    cuda_marker = CudaMarker(
        r"""(?m)^cuda\b[^=\n]*= *['"]([0-9]+\.[0-9]+)""", file="torch/version.py"
    )
    bundles_rocm = True

    library_pattern = r"lib(torch|c10)"
    symbol_pattern = r"_Z(T[VIS])?N?K?(2at|3c10|5torch|6caffe2)\d|(aoti_)?torch_"
    hosts_extensions = True
    gpu_libraries: ClassVar[Mapping[Stack, str]] = {
        "cuda": r"c10_cuda|torch_cuda\w*",
        "rocm": "c10_hip|torch_hip",
    }
    gpu_extensions = (
        "apex",
        "detectron2",
        "flash_attn",
        "mmcv",
        "pytorch3d",
        "torchaudio",
        "torchvision",
        "xformers",
        "torch_cluster",
        "torch_scatter",
        "torch_sparse",
        "torch_spline_conv",
    )

    computes = True
    distributed = Distributed(
        module="torch.distributed",
        cpu_backend="gloo",
        gpu_backend="nccl",
        gpu_libraries={"cuda": "libtorch_cuda", "rocm": "libtorch_hip"},
    )

    job_variables = r"TORCHELASTIC_\w+"
    links_mpi_anyway = True
    same_on_every_node = True

    def read_build(self, tree: FileSystem, directory: str) -> Build:
        stated = parse_literals(tree.text(f"{directory}/version.py") or "")
        prefix = directory.partition("/lib/python")[0]
        conda_records = tree.glob(prefix, "conda-meta/pytorch-[0-9]*.json")

        quoted = ", ".join(
            f"{key} = {stated[key]!r}" for key in ("__version__", "cuda", "hip") if key in stated
        )
        evidence = [f"{directory}/version.py: {quoted}"] if quoted else []
        evidence += conda_records

        backend = next((name for name in _ACCELERATORS if stated.get(name)), None)
        if backend is None:
            is_cpu = "cuda" in stated or any(
                "cpu" in posixpath.basename(path) for path in conda_records
            )
            return Build("torch", "none" if is_cpu else None, evidence=tuple(evidence))

        library = f"lib/libtorch_{backend}*.so"
        if not (tree.glob(directory, library) or tree.glob(prefix, library)):
            return Build(
                "torch",
                "none",
                evidence=(*evidence, f"{directory}/lib/libtorch_{backend}.so is missing"),
            )

        options = tree.text(f"{directory}/include/caffe2/core/macros.h") or ""
        cudnn = re.findall(r'"CUDNN_VERSION", "(\d[\d.]+)"', options)
        return Build(
            framework="torch",
            accelerator=_ACCELERATORS[backend],
            accelerator_version=str(stated[backend]),
            evidence=tuple(evidence),
            libraries={"cudnn": cudnn[-1]} if cudnn else {},
        )

    def prepare_import(self, simulation: ImportSimulation) -> None:
        """Follow `_load_global_deps`.

        Which wheels it opens by path differs by release, so its source is read.
        """
        global_deps = f"{simulation.directory}/lib/libtorch_global_deps.so"
        if not simulation.tree.is_file(global_deps):
            return

        source = simulation.tree.text(f"{simulation.directory}/__init__.py") or ""
        match = re.search(r"/proc/self/maps(.*?)except", source, re.S)
        on_success = match.group(1) if match else ""
        all_wheels = _WHEEL_PRELOAD.findall(source.replace(on_success, ""))

        if not simulation.would_load(global_deps):
            _preload(simulation, all_wheels)
        simulation.open_global(global_deps)

        # If the CUDA runtime came from a wheel, it opens further libraries from wheels too.
        runtime = next(
            (binary.path for binary in simulation.loaded() if stem(binary.path) == "libcudart"), ""
        )
        wheel_path = re.search(r'"([^"\n]+)" not in _maps', on_success)
        if runtime and wheel_path and wheel_path.group(1) in runtime:
            _preload(simulation, _WHEEL_PRELOAD.findall(on_success) or all_wheels)

    def read_bundled_rocm(self, tree: FileSystem, directory: str) -> BundledRocm:
        values = parse_literals(tree.text(f"{directory}/version.py") or "")
        stated = {name: value for name, value in values.items() if isinstance(value, str)}

        in_version = "".join(re.findall(r"\+rocm(\d+(?:\.\d+)+)", stated.get("__version__", "")))
        return BundledRocm(
            hip=stated.get("hip", ""),
            release=stated.get("rocm") or in_version,
            source="torch/version.py",
        )


def _preload(simulation: ImportSimulation, wheels: list[tuple[str, str]]) -> None:
    build = simulation.builds.get("torch")
    majors = version_numbers(build.accelerator_version)[:1] if build else ()
    # From CUDA 13 on, the wheels share one directory
    shared_wheels = [f"cu{major}" for major in majors]

    for wheel, pattern in wheels:
        path = simulation.wheel_library(pattern, [wheel, *shared_wheels])
        if path is None:
            continue

        loads = simulation.was_seen(path)
        if loads is None:
            loads = simulation.would_load(path)
        if loads:
            simulation.open(path, via="package")


class Compute:
    def __init__(self, module: Any, gpu: bool) -> None:
        self.module = module
        self.device = "cuda" if gpu else "cpu"

    def start(self) -> str:
        if self.device == "cuda":
            self.module.cuda.init()
        return ""

    def put(self, values: Any) -> Any:
        return self.module.tensor(values, dtype=self.module.float32, device=self.device)

    def convolve(self, image: Any, filters: Any) -> Any:
        return self.module.nn.functional.conv2d(image, filters)

    def on_gpu(self, result: Any) -> bool:
        return bool(result.is_cuda)

    def get(self, result: Any) -> Any:
        return result.tolist()


def run_rank(rank: Rank) -> None:
    request = rank.request
    backend = request["backend"]
    is_multinode = "master" in request

    rank.say(step="import torch.distributed")
    torch = importlib.import_module("torch")
    distributed = importlib.import_module("torch.distributed")
    number = rank.start()

    has_backend = getattr(distributed, f"is_{backend}_available", lambda: False)
    if not (distributed.is_available() and has_backend()):
        raise rank.Unable(f"this torch was built without {backend}")

    device = "cpu"
    if backend == "nccl":
        rank.say(step="torch.cuda.set_device")
        if not torch.cuda.is_available():
            raise rank.NoGpu("torch sees no GPU")
        index = 0 if is_multinode else number
        torch.cuda.set_device(index)
        device = f"cuda:{index}"

    rank.say(step="init_process_group")
    if is_multinode:
        host = f"[{request['master']}]" if ":" in request["master"] else request["master"]
        store = f"tcp://{host}:{request['port']}"
    else:  # torch's TCP store listens on every interface
        store = f"file://{request['report']}.store"
    distributed.init_process_group(
        backend, init_method=store, rank=number, world_size=request["ranks"]
    )

    number = distributed.get_rank()
    rank.say(step="all_reduce", rank=number, size=distributed.get_world_size())
    tensor = torch.tensor(rank.values(number), device=device)
    distributed.all_reduce(tensor)
    rank.finish(tensor.tolist())

    # Wait until every rank is done. Leaving would close connections that another still reads.
    if is_multinode:
        distributed.barrier()
    else:
        time.sleep(3600)
