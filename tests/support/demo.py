"""Builds a small broken image and its repair, and shows envcheck's verdict on each.

Nothing is pulled or downloaded: the image holds a copy of this Python, and compiled stand-ins for
torch and NCCL with the real names and layout.
"""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
from pathlib import Path

from tests.support import stacks
from tests.support.files import Files

RELEASE = f"python{sys.version_info.major}.{sys.version_info.minor}"
UNNEEDED = (
    "*-packages",
    "__pycache__",
    "test",
    "idlelib",
    "tkinter",
    "ensurepip",
    "config-*",
    "_tkinter*",
)
IMAGES = (("broken", "LD_LIBRARY_PATH=/opt/conda/lib", 1), ("repaired", "LD_LIBRARY_PATH=", 0))


def copy_python(root):
    program = Path(sys.executable).resolve()
    stdlib = root.at(f"/usr/local/{sys.platlibdir}/{RELEASE}")
    shutil.copytree(sysconfig.get_path("stdlib"), stdlib, ignore=shutil.ignore_patterns(*UNNEEDED))
    shutil.copy(program, root.fresh(f"/usr/local/bin/{RELEASE}"))
    root.link("/usr/local/bin/python3", RELEASE)
    listing = subprocess.run(
        ["ldd", program, *stdlib.glob("lib-dynload/*.so")], capture_output=True, text=True
    )
    libraries = set(re.findall(r"(/\S+) \(0x", listing.stdout))
    folder = os.path.dirname(next(path for path in libraries if path.endswith("/libc.so.6")))
    for path in libraries:
        shutil.copy(
            path, root.fresh(path if "/ld" in path else f"{folder}/{os.path.basename(path)}")
        )


def main():
    missing = [tool for tool in ("docker", "gcc", "ldd") if not shutil.which(tool)]
    if missing:
        sys.exit(f"The demo needs {' and '.join(missing)} on PATH.")
    with tempfile.TemporaryDirectory() as scratch:
        root = Files(Path(scratch, "root"), "/opt/site-packages")
        copy_python(root)
        stacks.torch(root)
        stacks.nccl(root, "/opt/conda/lib/libnccl.so.2", "2.14.3")
        archive = Path(scratch, "root.tar")
        with tarfile.open(archive, "w") as tar:
            tar.add(root.folder, ".")
        return any([not show(archive, root.site, *image) for image in IMAGES])  # noqa: C419 (show both)


def show(archive, site, name, variable, expected):
    tag = f"envcheck-demo:{name}"
    variables = f"ENV PATH=/usr/local/bin PYTHONPATH={site} {variable}"
    made = subprocess.run(
        ["docker", "import", "--change", variables, archive, tag], stdout=subprocess.DEVNULL
    )
    if made.returncode:
        sys.exit("Docker could not make the image; its message is above.")
    try:
        print(f"\n$ envcheck validate {tag}    # ENV {variable}\n", flush=True)
        return (
            subprocess.run([sys.executable, "-m", "envcheck", "validate", tag]).returncode
            == expected
        )
    finally:
        subprocess.run(["docker", "rmi", tag], stdout=subprocess.DEVNULL)


if __name__ == "__main__":
    sys.exit(int(main()))
