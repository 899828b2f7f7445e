"""ROCm in stand-ins with AMD's layout, and the real packages that need no repository of AMD's."""

import shutil
import zipfile

from tests.support import stacks
from tests.support.device import bundle
from tests.support.images import cached, run, wheel
from tests.support.needs import need_tool

HOME = "/opt/rocm-6.3.4"
LIB = f"{HOME}/lib"
TARGETS = ("gfx908", "gfx90a", "gfx942")
HIP = {"libamdhip64.so.6": ["hipMalloc"]}
ROCBLAS, RCCL = "librocblas.so.4.3.60304", "librccl.so.1.0.60304"
SMI = ("amdsmi_init", "amdsmi_shut_down")
NEWER_SMI = "amdsmi_get_cpu_affinity_with_scope"


def library(root, name, defines=(), *, lib=LIB, **how):
    """Under its full name, with the links for its soname and for the linker."""
    root.library(f"{lib}/{name}", defines, runpath="$ORIGIN", **how)
    stem, _, number = name.partition(".so.")
    for link in (f"{stem}.so", f"{stem}.so.{number.partition('.')[0]}"):
        root.link(f"{lib}/{link}", name)


def header(root, path, prefix, version, home=HOME, **more):
    parts = {**dict(zip(("MAJOR", "MINOR", "PATCH"), version.split("."), strict=True)), **more}
    root.write(
        f"{home}/include/{path}",
        "".join(f"#define {prefix}{name} {value}\n" for name, value in parts.items()),
    )


def runtime(root):
    """HIP, and the files that name the release."""
    root.write(f"{HOME}/.info/version", "6.3.4-76\n")
    root.link("/etc/alternatives/rocm", HOME)
    root.link("/opt/rocm", "/etc/alternatives/rocm")
    library(root, "libamdhip64.so.6.3.60304", ["hipMalloc"])
    root.env["LD_LIBRARY_PATH"] = "/opt/rocm/lib"


def tensile(root, folder, *targets):
    shutil.rmtree(root.at(folder), ignore_errors=True)
    for target in targets:
        root.write(f"{folder}/TensileLibrary_lazy_{target}.dat", "index")
        root.write(f"{folder}/Kernels.so-000-{target}.hsaco", "code")


def rocblas(root, *targets):
    library(
        root,
        ROCBLAS,
        ["rocblas_sgemm"],
        needs=HIP,
        source=bundle(*targets),
        text="/TensileLibrary_lazy_",
    )
    tensile(root, f"{LIB}/rocblas/library", *(target.partition(":")[0] for target in targets))


def rccl(root, *targets):
    library(
        root,
        RCCL,
        ["ncclAllReduce"],
        needs=HIP,
        source=bundle(*targets),
        text="RCCL version : 2.21.5",
    )


def hipblaslt(root, *targets):
    library(
        root,
        "libhipblaslt.so.0.15",
        needs=HIP,
        source=bundle(*targets),
        text="/TensileLibrary_lazy_",
    )
    header(root, "hipblaslt/hipblaslt-version.h", "HIPBLASLT_VERSION_", "0.15.0", TWEAK="8c69191d")
    tensile(root, f"{LIB}/hipblaslt/library", *targets)


def amd_smi(root, defines=SMI):
    library(root, "libamd_smi.so.25.1.60304", defines)


def torch(root, device=None, needs=(), cuda_source="", version="2.8.0a0+git7d205b2"):
    """`cuda_source` is torch/cuda/__init__.py, where real releases import amdsmi."""
    root.library("torch/lib/libc10.so", [stacks.GET_TYPE])
    linked = {**HIP, **{name: [] for name in needs}}
    root.library(
        "torch/lib/libtorch_hip.so",
        needs=linked,
        runpath="$ORIGIN",
        source=device or bundle(*TARGETS),
    )
    root.extension(
        "torch/_C.abi3.so", needs={"libc10.so": [], "libtorch_hip.so": []}, runpath="$ORIGIN/lib"
    )
    root.write(
        "torch/version.py", f"__version__ = '{version}'\ncuda = None\nhip = '6.3.42134-a9a80e791'\n"
    )
    root.write("torch/cuda/__init__.py", cuda_source)
    root.package("torch", version, "from torch import _C, cuda\n")


def extension(root, package, *targets, version="1.0", name="_kernels", eager=False):
    root.extension(f"{package}/{name}.abi3.so", bundle(*targets), needs=HIP)
    root.package(package, version, f"from . import {name}\n" * eager)


def real_wheel(root, requirement):
    """Unpacked into site-packages, without botocore's thousands of data files."""
    with zipfile.ZipFile(wheel(requirement)) as archive:
        archive.extractall(
            root.at(""), [name for name in archive.namelist() if "/data/" not in name]
        )


def debs(suite, *packages):
    """Debian's packages, without dependencies, unpacked into one folder with their dpkg entries."""

    def unpack(folder):
        scratch = folder.with_name("apt")
        (scratch / "partial").mkdir(parents=True)
        keyring = "/usr/share/keyrings/debian-archive-keyring.gpg"
        sources = folder.with_name("sources.list")
        sources.write_text(f"deb [signed-by={keyring}] http://deb.debian.org/debian {suite} main\n")
        apt = [
            need_tool("apt-get"),
            "-qq",
            f"-oDir::State::Lists={scratch}",
            f"-oDir::Cache={scratch}",
        ]
        apt += [
            f"-oDir::Etc::SourceList={sources}",
            "-oDir::Etc::SourceParts=/dev/null",
            "-oDir::State::Status=/dev/null",
        ]
        run(*apt, "update")
        run("env", "-C", scratch, *apt, "download", *packages)
        (folder / "var/lib/dpkg/info").mkdir(parents=True)
        for package in scratch.glob("*.deb"):
            files = [
                name.removeprefix(".")
                for name in run("dpkg-deb", "--vextract", package, folder).splitlines()
            ]
            (folder / f"var/lib/dpkg/info/{package.name.partition('_')[0]}.list").write_text(
                "\n".join(files) + "\n"
            )
            with (folder / "stanzas").open("a") as file:
                file.write(f"\n{run('dpkg-deb', '--field', package, 'Package', 'Version')}\n")
                file.write("Status: install ok installed\n")

    return cached("-".join(("rocm-debs", suite, *packages)), unpack)


def install(root, unpacked):
    """A folder of the cache, over the root."""
    for path in sorted(unpacked.rglob("*")):
        inside = "/" + str(path.relative_to(unpacked))
        if inside == "/stanzas":
            root.write(
                "/var/lib/dpkg/status",
                root.at("/var/lib/dpkg/status").read_text() + path.read_text(),
            )
        elif path.is_symlink():
            root.link(inside, path.readlink())
        elif path.is_file():
            place = root.fresh(inside)
            try:
                place.hardlink_to(path)
            except OSError:  # on another file system
                shutil.copy2(path, place)


def conda_hip():
    """conda-forge's HIP runtime in /opt/conda, without what it depends on."""

    def create(folder):
        command = (
            need_tool("micromamba"),
            "create",
            "--yes",
            "--quiet",
            "--channel=conda-forge",
            "--no-deps",
        )
        run(
            *command,
            "--prefix",
            folder / "opt/conda",
            "--relocate-prefix=/opt/conda",
            "hip-runtime-amd=6.3.3",
        )

    return cached("conda-hip-runtime-amd-6.3.3", create)


IMPORTS_IT = "try:\n    import amdsmi\nexcept ImportError:\n    pass\n"
BESIDE = """import ctypes
from pathlib import Path
_libraries = {}
_libraries['libamd_smi.so'] = ctypes.CDLL(Path(__file__).resolve().parent / "libamd_smi.so")
amdsmi_init = _libraries['libamd_smi.so'].amdsmi_init
try:
    amdsmi_optional = _libraries['libamd_smi.so'].amdsmi_optional
except AttributeError:
    pass
"""
