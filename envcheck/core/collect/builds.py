"""What each framework was built for, from the files in which it says so. None of them is run."""

from __future__ import annotations

import contextlib
import json
import posixpath
import re
from typing import Callable, Iterator, cast

from envcheck.core.collect.importer import Importer
from envcheck.core.collect.survey import Survey
from envcheck.core.facts import Build
from envcheck.core.formats.metadata import literals, macros
from envcheck.core.kinds import Accelerator
from envcheck.core.knowledge.frameworks import CUDA_SONAMES, OPENS
from envcheck.core.tree import Tree
from envcheck.core.version import numbers


def read_builds(survey: Survey, importer: Importer) -> Iterator[Build]:
    for package, read in _READERS.items():
        with survey.looking("distributions"):
            module = importer.find(package)
            if module is not None and module.file and module.folders:
                yield read(survey.tree, module.folders[0])


def _torch(tree: Tree, folder: str) -> Build:
    stated = literals(tree.text(folder + "/version.py") or "")
    said = ", ".join(f"{key} = {stated[key]!r}" for key in ("__version__", "cuda", "hip") if key in stated)
    evidence: tuple[str, ...] = (f"{folder}/version.py: {said}",) if said else ()
    prefix = folder.partition("/lib/python")[0]
    conda = tree.glob(prefix, "conda-meta/pytorch-[0-9]*.json")
    evidence += tuple(conda)
    for key, accelerator in (("cuda", "cuda"), ("hip", "rocm"), ("xpu", "xpu")):
        if stated.get(key):
            if tree.glob(folder, f"lib/libtorch_{key}*.so") or tree.glob(prefix, f"lib/libtorch_{key}*.so"):
                options = tree.text(folder + "/include/caffe2/core/macros.h") or ""
                cudnn = dict(re.findall(r'"(CUDNN)_VERSION", "(\d[\d.]+)"', options))
                libraries = {name.lower(): version for name, version in cudnn.items()}
                return Build("torch", cast(Accelerator, accelerator), str(stated[key]), evidence, libraries=libraries)
            return Build("torch", "none", "", (*evidence, f"{folder}/lib/libtorch_{key}.so is missing"))
    cpu = "cuda" in stated or any("cpu" in posixpath.basename(path) for path in conda)
    return Build("torch", "none" if cpu else None, "", evidence)


def _tensorflow(tree: Tree, folder: str) -> Build:
    path = folder + "/python/platform/build_info.py"
    info = dict(re.findall(r"""['"]?(\w+)['"]?\s*[,:=]\s*['"]?(True|False|\d[\d.]*)""", tree.text(path) or ""))
    if "is_cuda_build" not in info:
        return Build("tensorflow", None)
    if info["is_cuda_build"] != "True":
        return Build("tensorflow", "rocm" if info.get("is_rocm_build") == "True" else "none", "", (path,))
    headers = tree.glob(folder, "include/third_party/gpus/cuda/cuda_config.h")
    headers += tree.glob(folder, "include/external/local_config_cuda/cuda/cuda/cuda_config.h")
    config = macros(tree.text(headers[0]) or "") if headers else {}
    version = config.get("TF_CUDA_VERSION") or info.get("cuda_version", "")
    stated = {name: config.get(f"TF_{name.upper()}_VERSION", "") for name in OPENS["tensorflow"]}
    stated["cudnn"] = stated["cudnn"] or info.get("cudnn_version", "")
    opens = _opens("tensorflow", version, stated)
    return Build(
        "tensorflow", "cuda", version, (*headers[:1], path), {}, _cudnn_floor(tree, folder, "tensorflow"), opens
    )


def _jax(tree: Tree, folder: str) -> Build:
    site = posixpath.dirname(folder)
    for plugin in tree.glob(site, "jax_plugins/xla_*/*.so")[::-1]:
        named = re.search(r"xla_(cuda|rocm)(\d*)/", plugin)
        if named and named.group(1) == "rocm":
            return Build("jax", "rocm", named.group(2).replace("60", "6"), (plugin,))  # ROCm 6's is xla_rocm60
        if named:
            release = tree.glob(site, "jaxlib-*.dist-info")
            older = release and numbers(release[0].rpartition("jaxlib-")[2]) < (0, 4, 29)  # which moved to cuDNN 9
            opens = _opens("jax", named.group(2), {"cudnn": "8" if older else "9"})
            floor = _cudnn_floor(tree, folder, f"jax_cuda{named.group(2)}_plugin")
            return Build("jax", "cuda", named.group(2), (plugin,), {}, floor, opens)
    for accelerator in ("cuda", "rocm"):  # before there were plugins
        for built_in in tree.glob(site, f"jaxlib/{accelerator}/*.so"):
            return Build("jax", accelerator, "", (built_in,))
    beside = tree.is_folder(site + "/jaxlib")
    return Build("jax", "none" if beside else None, "", (f"{site}/jax_plugins holds no GPU plugin",))


def _cupy(tree: Tree, folder: str) -> Build:
    for wheel in tree.glob(posixpath.dirname(folder), "cupy_*.dist-info"):
        named = re.match(r"cupy_(?:cuda(\d\d)x|(rocm))", posixpath.basename(wheel))
        if named and named.group(2):
            return Build("cupy", "rocm", "", (wheel,))
        if named:
            return Build("cupy", "cuda", named.group(1), (wheel,), opens=_opens("cupy", named.group(1), {}))
    return Build("cupy", None)


def _onnxruntime(tree: Tree, folder: str) -> Build:
    stated = literals(tree.text(folder + "/capi/build_and_package_info.py") or "")
    for accelerator, provider in (("cuda", "cuda"), ("rocm", "rocm"), ("rocm", "migraphx")):
        for path in tree.glob(folder, f"capi/libonnxruntime_providers_{provider}.so"):
            # From CUDA 13 on, the provider opens cuDNN by name and no longer links it.
            version = str(stated.get(f"{accelerator}_version", ""))
            opens = ("libcudnn.so.9",) if accelerator == "cuda" and numbers(version) >= (13,) else ()
            return Build("onnxruntime", cast(Accelerator, accelerator), version, (path,), opens=opens)
    return Build("onnxruntime", "none", "", (f"{folder}/capi holds no GPU provider",))


def _horovod(tree: Tree, folder: str) -> Build:
    path = folder + "/metadata.json"
    stamps = {}
    with contextlib.suppress(ValueError, AttributeError, RecursionError):
        stated = json.loads(tree.text(path) or "{}")
        pairs = (("torch", stated.get("pytorch")), ("tensorflow", stated.get("tensorflow")))
        stamps = {name: str(version) for name, version in pairs if version}
    return Build("horovod", None, "", (path,), stamps)


def _pyrannc(tree: Tree, folder: str) -> Build:
    path = folder + "/torch_version.py"
    version = literals(tree.text(path) or "").get("BUILD_TORCH_VER")
    return Build("pyrannc", None, "", (path,), {"torch": str(version)} if version else {})


def _cudnn_floor(tree: Tree, folder: str, distribution: str) -> dict[str, str]:
    """The oldest cuDNN that the wheel's own CUDA extra would install."""
    paths = tree.glob(posixpath.dirname(folder), f"{distribution}-*.dist-info/METADATA")
    text = tree.text(paths[0]) if paths else None
    floor = re.search(r"(?m)^Requires-Dist: nvidia-cudnn-cu\d+[^;\n]*?[>=]=(\d+\.\d+)", text or "")
    return {"cudnn": floor.group(1)} if floor else {}


def _opens(framework: str, cuda: str, stated: dict[str, str]) -> tuple[str, ...]:
    known = CUDA_SONAMES.get((*numbers(cuda), 0)[0], {})
    suffixes = ((name, stated.get(name) or known.get(name)) for name in OPENS[framework])
    return tuple(f"lib{name}.so.{suffix}" for name, suffix in suffixes if suffix)


_READERS: dict[str, Callable[[Tree, str], Build]] = {
    "torch": _torch,
    "tensorflow": _tensorflow,
    "jax": _jax,
    "cupy": _cupy,
    "onnxruntime": _onnxruntime,
    "horovod": _horovod,
    "pyrannc": _pyrannc,
}
