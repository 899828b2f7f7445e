"""OFED, rdma-core and NCCL's plugins: faithful stand-ins, and real packages."""

import subprocess
import tempfile
import zipfile
from pathlib import Path

from tests.support.images import cached, run, wheel
from tests.support.needs import need_tool

CONDA = "/opt/conda"
LIB = "/usr/lib/x86_64-linux-gnu"
CONFIG = "/etc/libibverbs.d"
# The public and the private ABI of some releases
ABIS = {
    "28.0": (8, 25),
    "32.1": (11, 25),
    "36.0": (14, 34),
    "44.0": (14, 34),
    "54.0": (14, 34),
    "59.0": (15, 59),
}
OFED_INFO = """#!/bin/sh
if [ "X$1" = "X-n" ]; then echo {version}; exit; fi
if [ "$1" = "-s" ]; then echo {name}-{version}:; exit; fi
cat << EOF
{name}-{version}:

rdma-core:
mlnx_ofed/rdma-core.git mlnx_ofed_23_10
EOF
"""


def ofed(root, version="24.10-1.1.4.0", name="MLNX_OFED_LINUX"):
    """The ofed_info script.

    DOCA's has the name OFED-internal, and a version such as 25.10-1.7.1.
    """
    root.write("/usr/bin/ofed_info", OFED_INFO.format(name=name, version=version))


def debian_package(root, name, version, files=()):
    status = root.at("/var/lib/dpkg/status").read_text()
    root.write(
        "/var/lib/dpkg/status",
        f"{status}\nPackage: {name}\nStatus: install ok installed\nVersion: {version}\n",
    )
    root.write(f"/var/lib/dpkg/info/{name}.list", "".join(f"{path}\n" for path in files))


def rdma_core(root, release="54.0", lib=LIB, config=CONFIG, providers=("mlx5",), **how):
    """libibverbs, and providers with their .driver files. Returns the path of libibverbs."""
    path = verbs(root, release, lib, config, **how)
    for name in providers:
        provider(root, name, release, lib)
        root.write(f"{config}/{name}.driver", f"driver {name}\n")
    return path


def verbs(root, release="54.0", lib=LIB, config=CONFIG, built_in=(), **how):
    public, private = ABIS[release]
    name = f"libibverbs.so.1.{public}.{release}"
    pattern = f"lib%s-rdmav{private}.so"
    script = root.folder.with_name("verbs.map")
    script.write_text(
        "IBVERBS_1.1 { global: ibv_*; verbs_provider_*; };\n"
        f"IBVERBS_PRIVATE_{private} {{ global: verbs_register_driver_{private}; local: *; }};\n"
    )
    root.library(
        f"{lib}/{name}",
        [
            "ibv_get_device_list",
            f"verbs_register_driver_{private}",
            *(f"verbs_provider_{each}" for each in built_in),
        ],
        text=""
        if built_in
        else f"\\0{config}\\0{lib}/libibverbs/{pattern}\\0{pattern}\\0RDMAV_DRIVERS",
        flags=[f"-Wl,--version-script={script}"],
        **how,
    )
    root.link(f"{lib}/libibverbs.so.1", name)
    return f"{lib}/{name}"


def provider(root, name="mlx5", release="54.0", lib=LIB, needs=None):
    private = ABIS[release][1]
    file = f"lib{name}.so.1.24.{release}"
    needs = {
        "libibverbs.so.1": [f"verbs_register_driver_{private}@IBVERBS_PRIVATE_{private}"],
        **(needs or {}),
    }
    root.library(
        f"{lib}/{file}", [f"{name}dv_query_device"], version=f"{name.upper()}_1.0", needs=needs
    )
    root.link(f"{lib}/lib{name}.so.1", file)
    root.link(f"{lib}/libibverbs/lib{name}-rdmav{private}.so", f"../{file}")


def plugin(root, path, version=8, needs=None, **how):
    root.library(path, needs=needs, source=f"char ncclNetPlugin_v{version}[8];", **how)


def libfabric(root, lib=LIB, provider="efa"):
    """With the EFA provider, it links libefa and libibverbs; with Slingshot's, libcxi."""
    needs = {"efa": {"libefa.so.1": [], "libibverbs.so.1": []}, "cxi": {"libcxi.so.1": []}}.get(
        provider
    )
    root.library(
        f"{lib}/libfabric.so.1",
        ["fi_getinfo"],
        version="FABRIC_1.0",
        needs=needs,
        text="provider_path",
    )


def install_debian(root, *packages):
    """The files of real Debian packages, without their dependencies."""

    def unpack(folder):
        with tempfile.TemporaryDirectory() as scratch:
            Path(scratch, "partial").mkdir()
            apt = (
                need_tool("apt-get"),
                "-qq",
                f"-oDir::State::Lists={scratch}",
                f"-oDir::Cache={scratch}",
            )
            run(*apt, "update")
            subprocess.run(
                [*apt, "download", *packages], cwd=scratch, check=True, capture_output=True
            )
            for deb in Path(scratch).glob("*.deb"):
                run("dpkg-deb", "--extract", deb, folder)

    overlay(cached("-".join(["unpacked-debs", *packages]), unpack), root)


def install_conda(root, *packages):
    """Real conda-forge packages, at /opt/conda."""
    create = (need_tool("micromamba"), "create", "--yes", "--quiet", "--channel=conda-forge")
    name = "-".join(["conda", *packages])
    overlay(
        cached(name, lambda at: run(*create, "-p", at, f"--relocate-prefix={CONDA}", *packages)),
        root,
        CONDA,
    )


def install_nccl(root, requirement):
    def unpack(folder):
        with zipfile.ZipFile(wheel(requirement)) as archive:
            archive.extractall(folder)

    overlay(cached(f"unpacked-{requirement}", unpack), root, root.site)


def overlay(folder, root, top="/"):
    """Folder by folder, since /lib is a link in the root and a folder in some packages."""
    for source in folder.iterdir():
        if source.is_dir() and not source.is_symlink():
            target = root.at(f"{top}/{source.name}")
            target.mkdir(parents=True, exist_ok=True)
            copy = ("cp", "-a", "--remove-destination", f"{source}/.", f"{target}/")
            if subprocess.run(
                [*copy, "--link"], capture_output=True
            ).returncode:  # on another file system
                run(*copy)
