"""The vendors' own tools, as oracles for the lists of GPU code."""

import os
import re
import sys
import zipfile

from envcheck.core.version import version_numbers
from tests.support.images import cached, run, wheel
from tests.support.needs import need_tool

NVCC, CUOBJDUMP = "nvidia-cuda-nvcc==13.5.37", "nvidia-cuda-cuobjdump==13.5.76"
NVCC_NEEDS = ("nvidia-nvvm==13.5.79", "nvidia-cuda-crt==13.5.79", "nvidia-cuda-runtime==13.5.76")
CUOBJDUMP_KINDS = {"elf": "cubin", "ptx": "ptx", "nvvm": "lto"}


def nvidia_tool(name):
    """cuobjdump, ptxas or fatbinary."""
    requirement = CUOBJDUMP if name == "cuobjdump" else NVCC

    def extract(path):
        with zipfile.ZipFile(wheel(requirement)) as archive:
            path.write_bytes(archive.read(f"nvidia/cu13/bin/{name}"))
        path.chmod(0o755)

    return cached(f"{name}-{requirement.partition('==')[2]}", extract)


def nvcc():
    pip = (sys.executable, "-m", "pip", "install", "--no-deps", "--only-binary=:all:", "--target")
    return (
        cached(f"site-{NVCC}", lambda folder: run(*pip, folder, NVCC, *NVCC_NEEDS))
        / "nvidia/cu13/bin/nvcc"
    )


def cuobjdump(path):
    """Kind, target and the oldest PTX ISA, of every entry in a file."""
    printed = run(nvidia_tool("cuobjdump"), "--all-fatbin", path)
    entries = re.findall(
        r"Fatbin (\w+) code:\s+=+\s+arch = (\w+)\s+code version = \[(\d+),(\d+)\]", printed
    )
    assert len(entries) == printed.count("arch = sm_"), printed
    oldest = {}
    for kind, target, major, minor in sorted(
        entries, key=lambda entry: version_numbers(".".join(entry[2:]))
    ):
        oldest.setdefault(
            (CUOBJDUMP_KINDS[kind], target), f"{major}.{minor}" if kind == "ptx" else ""
        )
    return {(*key, isa) for key, isa in oldest.items()}


def rocrand():
    """Debian's rocRAND, with roc-obj-ls and its Perl modules, unpacked into one folder."""
    return debian_packages("librocrand1", "hipcc", "libfile-which-perl", "liburi-encode-perl")


def debian_packages(*packages):
    """Return a directory with the files of these packages, and not of what they depend on."""

    def unpack(folder):
        scratch = folder.with_name("apt")
        (scratch / "partial").mkdir(parents=True)
        apt = (
            need_tool("apt-get"),
            "-qq",
            f"-oDir::State::Lists={scratch}",
            f"-oDir::Cache={scratch}",
        )
        run(*apt, "update")
        run("env", "-C", scratch, *apt, "download", *packages)
        for package in scratch.glob("*.deb"):
            run("dpkg", "-x", package, folder)

    return cached("debs-" + "-".join(packages), unpack)


def roc_obj_ls(path):
    need_tool("objdump", "binutils")
    return gfx_rows(
        run(
            need_tool("perl"),
            f"-I{rocrand()}/usr/share/perl5",
            rocrand() / "usr/bin/roc-obj-ls",
            path,
        )
    )


def llvm(release):
    """The folder of conda-forge's clang, lld and clang-offload-bundler."""
    create = (
        need_tool("micromamba"),
        "create",
        "--yes",
        "--quiet",
        "--channel=conda-forge",
        "--prefix",
    )
    packages = [f"{name}={release}" for name in ("clang", "clang-tools", "lld")]
    return cached(f"llvm-{release}", lambda prefix: run(*create, prefix, *packages)) / "bin"


def gfx_rows(printed):
    return {("gfx", target, "") for target in re.findall(r"amdhsa--(\S+)", printed)}


def listed(root, path):
    """What envcheck finds in a file of a root, as rows to compare with the tools'."""
    (found,) = [
        found for found in root.judge().facts.device.libraries if found.path == root.inside(path)
    ]
    assert found.unknown == ""
    return rows(found)


def rows(found):
    return {(code.kind, code.target, code.ptx_version) for code in found.code}


def install(root, library):
    """As the one native file of a package, which is an entry point because it has GPU code."""
    path = f"kernels/{os.path.basename(library)}"
    root.write(path, library.read_bytes())
    root.package("kernels")
    return path
