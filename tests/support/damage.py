"""A root with one of everything that the collector reads, and the ways to damage its files."""

import contextlib
import errno
import os
import random
import shutil
from unittest import mock

from envcheck.core.filesystem import DirectoryFileSystem, FileSystem, is_within
from tests.support import apptainer, modules, mpi, rdma, rocm, stacks

MATRIX = (
    'imports = ["trainer"]\n[hosts.a]\ngpu = "A100"\ndriver = "550.54.15"\n[hosts.b]\n'
    'runtime = "apptainer"\n'
)
NOISE = random.Random(0).randbytes(4096)
_KEPT = ("ld-linux", "libc.so", "libm.so", "libz.so", "libexpat.so")


def _sparse(size):
    def make(place, data):
        place.write_bytes(data)
        os.truncate(place, size)

    return make


def _odd_names(place, data):
    place.write_bytes(data)
    for name in (os.fsencode(place.name) + b"\xff\n", b"\xe9" + os.fsencode(place.name)):
        place.with_name(os.fsdecode(name)).write_bytes(data)


DAMAGE = {
    "empty": lambda place, data: place.write_bytes(b""),
    "cut short": lambda place, data: place.write_bytes(data[: len(data) // 2]),
    "garbage": lambda place, data: place.write_bytes(NOISE),
    "zeros after its start": lambda place, data: place.write_bytes(
        data[:700] + bytes(max(len(data) - 700, 9))
    ),
    "long numbers": lambda place, data: place.write_bytes(data.replace(b"1", b"1" * 5000, 9)),
    "a terabyte": _sparse(1 << 40),
    "a FIFO": lambda place, data: os.mkfifo(place),
    "a link to a device": lambda place, data: place.symlink_to("/dev/zero"),
    "a folder": lambda place, data: place.mkdir(),
    "a link loop": lambda place, data: place.symlink_to(place.name),
    "names that are not UTF-8": _odd_names,
}


def furnish(root):
    """Debian's own files are thinned out, so that a run is quick."""
    for folder in (
        "/usr/lib",
        "/usr/lib/x86_64-linux-gnu",
        "/usr/lib/python3.11",
        "/usr/share",
        "/var/lib/dpkg/info",
    ):
        for path in root.at(folder).iterdir():
            if not path.name.startswith(
                (*_KEPT, "x86_64", "python3", "os", "site.py", "encodings")
            ):
                shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
    root.write("/var/lib/dpkg/status", "Package: libc6\nVersion: 2.36-9\n")
    stacks.torch(root)
    stacks.needing(root, {"libc10.so": [stacks.GET_TYPE]}, source="import torch")
    root.write(
        "nvidia/nccl/include/nccl.h",
        "#define NCCL_MAJOR 2\n#define NCCL_MINOR 21\n#define NCCL_PATCH 5\n",
    )
    root.write("extra.pth", "/opt/extra\n")
    root.write(
        "/usr/conda-meta/pytorch-2.6.0-py311.json",
        '{"files": ["lib/python3.11/site-packages/torch/a.py"]}',
    )
    rdma.ofed(root)
    rdma.debian_package(root, "libibverbs1", "54.0-1", [rdma.rdma_core(root)])
    mpi.openmpi(root, "/usr/local", "4.1.6", cuda=True, enabled=True)
    rocm.runtime(root)
    rocm.header(root, "rocm-core/rocm_version.h", "ROCM_VERSION_", "6.3.4")
    root.library("/usr/local/cuda/compat/libcuda.so.550.54.15", ["cuInit"], soname="libcuda.so.1")
    root.link("/usr/local/cuda/compat/libcuda.so.1", "libcuda.so.550.54.15")
    modules.cray(root, "21.05", "gcc/9.3.0")
    apptainer.sandbox(root)
    root.ldconfig()


def files_read(root):
    """Those that a run opens, and those that it would read if they were there."""
    seen = set()

    def noting(method):
        def noted(tree, path, *more):
            seen.add(tree.realpath(path) or path)
            return method(tree, path, *more)

        return noted

    with (
        mock.patch.object(FileSystem, "open", noting(FileSystem.open)),
        mock.patch.object(FileSystem, "read", noting(FileSystem.read)),
    ):
        root.judge(MATRIX)
    tree = DirectoryFileSystem(str(root.folder))
    return sorted(
        path
        for path in seen
        if not tree.is_directory(path) and tree.is_directory(os.path.dirname(path))
    )


@contextlib.contextmanager
def closed(root, path):
    """As with mode 000, which would not stop root, who runs the tests."""
    real = DirectoryFileSystem(str(root.folder)).realpath(path) or path

    def refusing(name, allowed=None):
        method = getattr(DirectoryFileSystem, name)

        def refuse(tree, asked):
            if is_within(asked, real) and asked != allowed:
                raise OSError(errno.EACCES, os.strerror(errno.EACCES))
            return method(tree, asked)

        return mock.patch.object(DirectoryFileSystem, name, refuse)

    with refusing("_open"), refusing("_list"), refusing("_lstat", allowed=real):
        yield


@contextlib.contextmanager
def damaged(root, path, how):
    place = root.at(
        DirectoryFileSystem(str(root.folder)).realpath(os.path.dirname(path))
    ) / os.path.basename(path)
    before, aside = set(place.parent.iterdir()), root.folder.with_name("aside")
    data, mode = (place.read_bytes(), place.stat().st_mode) if place.is_file() else (b"1\n", 0o644)
    if place in before:
        place.rename(aside)
    try:
        DAMAGE[how](place, data)
        if not place.is_symlink() and place.is_file():
            place.chmod(mode)
        yield
    finally:
        for made in {place, *place.parent.iterdir()} - (before - {place}):
            made.rmdir() if made.is_dir() and not made.is_symlink() else made.unlink()
        if place in before:
            aside.rename(place)
