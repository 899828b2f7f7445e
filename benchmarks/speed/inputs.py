"""The large inputs, kept in the tests' cache: the torch root, its image and its archive."""

import contextlib
import hashlib
import io
import json
import shutil
import subprocess
import sys
import tarfile
from collections.abc import Callable, Iterator
from pathlib import Path

from envcheck.core.plan import DOCKER_PATH
from tests.support.archives import config
from tests.support.files import Files
from tests.support.images import base_tar, cached, run
from tests.support.needs import need_docker, need_tool, works
from tests.support.real_wheels import installed
from tests.support.roots import SITES, need_sandbox

SITE = SITES["bookworm"]
IMAGE = "envcheck-bench:torch"
SYFT = "syft=1.44"
IMPORTS = "torch, torchvision, triton"  # the root's entry points
_FIRST_USE = f"""import {IMPORTS}, os
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.distributed.init_process_group("gloo", init_method="file:///tmp/store", rank=0, world_size=1)
torch.distributed.all_reduce(torch.zeros(1))"""


def kept(name: str, make: Callable[[Path], object]) -> Path:
    def announced(path: Path) -> None:
        print(f"making {name}", file=sys.stderr)
        make(path)

    return cached(f"bench-{name}", announced)


def remove() -> None:
    """The downloads that the tests share stay."""
    for path in cached("bench-mark", Path.touch).parent.glob("bench-*"):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    if _has_image():
        run("docker", "rmi", IMAGE)


def root() -> Path:
    """Debian 12 with torch and torchvision, and the bytecode of all that the rows import.

    The tests' own root is pruned of half its libraries, so this one is unpacked whole.
    """

    def make(folder: Path) -> None:
        need_sandbox()
        made = Files(folder / "root", SITE)
        made.folder.mkdir(parents=True)
        run("tar", "-xf", base_tar("bookworm"), "--directory", made.folder, "--exclude=./dev/*")

        made.at("").mkdir(parents=True, exist_ok=True)
        run("cp", "-al", f"{installed('torch', 'torchvision')}/.", made.at(""))
        writable = (
            "--bind",
            made.folder,
            "/",
            "--dev",
            "/dev",
            "--proc",
            "/proc",
            "--tmpfs",
            "/tmp",
        )
        run("bwrap", "--unshare-all", *writable, "/usr/bin/python3", "-Ic", _FIRST_USE)

    return kept("debian-torch", make) / "root"


def copy_of_root(folder: Path) -> Files:
    """Its files are hard links, so they may be replaced and never written to."""
    run("cp", "-al", root(), folder)
    return Files(folder, SITE)


def image() -> str:
    need_docker()
    if not _has_image():
        print(f"making {IMAGE}", file=sys.stderr)
        with _packing() as tar:
            command = ["docker", "import", "--change", f"ENV PATH={DOCKER_PATH}", "-", IMAGE]
            subprocess.run(command, stdin=tar.stdout, stdout=subprocess.DEVNULL, check=True)
    return IMAGE


def archive() -> Path:
    """As `docker save` would write the image, which takes it minutes and another copy on disk."""

    def make(path: Path) -> None:
        layer, digest = tarfile.TarInfo("layer/layer.tar"), hashlib.sha256()
        with path.open("wb") as file, _packing() as tar:
            file.seek(tarfile.BLOCKSIZE)
            while chunk := tar.stdout.read(1 << 20):
                digest.update(chunk)
                layer.size += file.write(chunk)
            described = config([], Env=[f"PATH={DOCKER_PATH}"])
            described["rootfs"]["diff_ids"] = [f"sha256:{digest.hexdigest()}"]
            manifest = [{"Config": "config.json", "RepoTags": [IMAGE], "Layers": [layer.name]}]
            _append(file, {"config.json": described, "manifest.json": manifest})
            file.seek(0)
            file.write(layer.tobuf(tarfile.GNU_FORMAT))

    return kept("torch.tar", make)


def syft(*arguments: str) -> list[str | Path]:
    """With no network. It copies each layer to TMPDIR, which here is memory."""
    create = (need_tool("micromamba"), "create", "--yes", "--quiet", "--channel=conda-forge", SYFT)
    program = kept(SYFT, lambda folder: run(*create, "--prefix", folder)) / "bin/syft"
    isolated = [
        "bwrap",
        "--unshare-all",
        "--die-with-parent",
        "--ro-bind",
        "/",
        "/",
        "--dev",
        "/dev",
        "--proc",
        "/proc",
    ]
    scratch = [
        "--tmpfs",
        "/dev/shm",
        "--setenv",
        "TMPDIR",
        "/dev/shm",
        "--setenv",
        "HOME",
        "/dev/shm",
    ]
    return [
        *isolated,
        *scratch,
        "--setenv",
        "SYFT_CHECK_FOR_APP_UPDATE",
        "false",
        program,
        "--quiet",
        *arguments,
    ]


def _has_image() -> bool:
    return bool(
        shutil.which("docker")
        and works("docker", "version")
        and run("docker", "images", "--quiet", IMAGE)
    )


@contextlib.contextmanager
def _packing() -> Iterator[subprocess.Popen[bytes]]:
    """tar takes a file for changed, and exits 1, if a test hard-links to it meanwhile."""
    command = ["tar", "--create", "--warning=no-file-changed", "--directory", root(), "."]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as tar:
        yield tar
    if tar.returncode not in (0, 1):
        sys.exit("tar could not pack the root")


def _append(file: io.BufferedWriter, documents: dict[str, object]) -> None:
    with tarfile.open(fileobj=file, mode="w") as rest:
        for name, document in documents.items():
            member, data = tarfile.TarInfo(name), json.dumps(document).encode()
            member.size = len(data)
            rest.addfile(member, io.BytesIO(data))
