"""Real packages, each installed once into the tests' cache and hard-linked from there."""

import shutil
import sys
from pathlib import Path

from envcheck.core.formats.metadata import normalise_name
from tests.support.images import cached, run

PINS = Path(__file__).with_name("pins")
# Under these names the integration tests keep the same packages.
SHARED = {
    "torch-cu13": "site-torch-torchvision",
    "onnxruntime": "site-onnxruntime-gpu[cuda,cudnn]",
    "horovod": "conda-horovod",
    "openmpi-ucx": "conda-openmpi-5",
    "python38": "conda-python=3.8",
}


def wheels(name, python="3.11"):
    """A folder of wheels: those of a file in `pins`, or one requirement such as `numpy==1.26.4`."""
    wanted = (name,) if "==" in name else ("--requirement", PINS / f"{name}.txt")
    options = (
        "--no-deps",
        "--only-binary=:all:",
        "--link-mode=hardlink",
        "--python-platform=x86_64-manylinux_2_36",
    )
    install = (
        "uv",
        "pip",
        "install",
        "--system-certs",
        f"--python={sys.executable}",
        f"--python-version={python}",
    )
    return cached(
        SHARED.get(name, f"corpus-{name}-{python}"),
        lambda path: run(
            *install, *options, "--cache-dir", _downloads() / "uv", "--target", path, *wanted
        ),
    )


def conda(name, cuda="12.9"):
    """An environment for /opt/conda: a file of `pins`, or one package such as `mpich=4.3.2`.

    The solver takes `cuda` for the driver's release.
    """
    wanted = ("--no-deps", name) if "=" in name else ("--file", PINS / f"{name}.txt")

    def make(path):
        packages = path.with_name("packages")
        env = ("env", f"CONDA_OVERRIDE_CUDA={cuda}", f"CONDA_PKGS_DIRS={packages}")
        create = (
            "micromamba",
            "create",
            "--yes",
            "--quiet",
            "--channel=conda-forge",
            "--relocate-prefix=/opt/conda",
        )
        run(*env, *create, "--prefix", path, *wanted)

    return cached(SHARED.get(name, f"corpus-conda-{name}"), make)


def driver_stub():
    """NVIDIA's link-time libcuda, which lets the judge load what links the driver."""
    return next(conda("cuda-driver-dev_linux-64=12.9.79").rglob("stubs/libcuda.so"))


def distributions(site):
    """Each .dist-info folder, by the name of its distribution."""
    return {normalise_name(path.name.partition("-")[0]): path for path in site.glob("*.dist-info")}


def versions(folder):
    """What is really in a folder of wheels or a conda environment."""
    found = {name: path.stem.partition("-")[2] for name, path in distributions(folder).items()}
    return found | dict(path.stem.rsplit("-", 2)[:2] for path in folder.glob("conda-meta/*.json"))


def scratch():
    """A folder on the cache's file system, as hard links need."""
    return cached("corpus-scratch", Path.mkdir)


def drop(keep):
    """Delete what only the corpus uses, but for the downloads of the pins that `keep` names."""
    needed = {
        line.partition("==")[0]
        for name in keep
        for line in (PINS / f"{name}.txt").read_text().split()
    }
    for path in scratch().parent.glob("corpus-*"):
        if path not in (scratch(), _downloads()):
            unneeded = distributions(path).keys() - needed
            if unneeded:
                run("uv", "cache", "clean", "--cache-dir", _downloads() / "uv", *unneeded)
            shutil.rmtree(path)


def _downloads():
    return cached("corpus-downloads", Path.mkdir)
