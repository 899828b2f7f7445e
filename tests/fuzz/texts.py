"""The text files and variables of a target."""

import contextlib
import posixpath

from envcheck.core.components.packages import Packages
from envcheck.core.context import TargetContext
from envcheck.core.filesystem import DIRECTORY, FILE, FileInfo, FileSystem
from envcheck.core.formats import constants, modulefiles, mpi_settings
from envcheck.core.formats.nvidia_require import RequirementError, evaluate
from envcheck.core.job.calls import Frame
from envcheck.core.job.command_reader import CommandReader
from envcheck.core.job.entrypoint import read_wrapper
from envcheck.core.job.path_values import PathEvaluator
from envcheck.core.job.sources import Import, read_source
from envcheck.core.plan import Launch, Plan
from envcheck.core.python.distributions import Distributions
from envcheck.core.version import Range, RangeError, version_numbers
from envcheck.errors import TargetError
from envcheck.targets.accounts import find_account
from tests.fuzz.harness import Memory, as_text, harness

_METADATA = (
    "Name: Flash_Attn\r\nVersion: 2.7.0+cu12\nRequires-Dist: torch>=2; extra == 'a'\n"
    "Requires-Dist: a @ b\n\nText"
)
_RECORD = (
    'a/__init__.py,sha256=AA,10\n"a/lib,x.so.1.2",sha256=BB,2048\nb.abi3.so,,\n../../bin/c,,\n'
)
_REQUIRES = "numpy>=1\n\n[gpu:python_version < '3.9']\ncupy\n"
_STATUS = (
    "Package: python3-a\nStatus: install ok installed\nVersion: 1:2.0+dfsg-3\n\nPackage: b\n"
    "Version: 1\n"
)
_LISTS = (
    "/usr/lib/python3/dist-packages/a/__init__.py\n"
    '{"files": ["lib/python3.11/site-packages/torch/_C.so"]}'
)
_SCRIPT = """#!/bin/bash
set -e; . /opt/conda/etc/profile.d/conda.sh && conda activate "${ENV:-train}"
setup() { export PATH="$(dirname "$0")/bin:$PATH" A+=$A; cd ~/work; }
if [ $# -eq 0 ] || [[ ${1:0:1} == - ]]; then set -- python "$@"
elif ! true; then shift; else setup; fi
case "$1" in train|eval) module load cuda/12 ;; *) eval "$(micromamba shell hook)" ;; esac
for f in a b; do source $f 2>&1; done; cat <<-END
\ttext
\tEND
exec tini -- env A=1 gosu app sh -c 'exec "$@"' sh "$@"
"""
_APPLICATION = """import os, sys as s
from . import (a, b as c)
ROOT = Path(__file__).resolve().parents[0] / os.getenv("A", "b")
sys.path.insert(0, os.path.join(os.path.dirname(str(ROOT)), os.pardir) + "/x")
sys.modules["a"] = open("log", "w")
try:
    from a.b import *
finally:
    ROOT.mkdir()
if __name__ == "__main__":
    import main
"""
_MODULERC = """#%Module1.0 CDT 21.05
module-version gcc/9.3 default new
module-alias cc ./9.3
  module-hide --hard old/1
set ModulesVersion "1.0"
module_version("a/1", "default")
"""


class Files(FileSystem):
    def __init__(self, files):
        super().__init__()
        self._files = files

    def _lstat(self, path):
        if path in self._files:
            return FileInfo(FILE, len(self._files[path]), executable=True)
        if not self._list(path):
            raise FileNotFoundError(2, path)
        return FileInfo(DIRECTORY)

    def _list(self, folder):
        top = folder.rstrip("/") + "/"
        below = [path.removeprefix(top) for path in self._files if path.startswith(top)]
        return {path.partition("/")[0]: DIRECTORY if "/" in path else FILE for path in below}

    def _open(self, path):
        return contextlib.nullcontext(Memory(self._files[path]))


def _context(data, *paths):
    """Of a target in which all these files hold the data."""
    return TargetContext(
        Files(dict.fromkeys(paths, data)), Launch("folder", {}), Plan(), lambda step: None
    )


@harness([_METADATA, _RECORD, _REQUIRES])
def distribution(data):
    names = ("METADATA", "RECORD", "requires.txt", "top_level.txt", "INSTALLER", "direct_url.json")
    read = Distributions(_context(data, *(f"/site/a-1.dist-info/{name}" for name in names)))
    read.read_directory("/site")
    assert all(found.name and found.version for found in read.installed)
    assert all(posixpath.isabs(path) for path in read.claims)


@harness([_STATUS + _LISTS])
def dpkg_and_conda(data):
    lists = ("/var/lib/dpkg/info/python3-a.list", "/conda/conda-meta/pytorch-2.6-py311.json")
    context = _context(data, "/var/lib/dpkg/status", *lists)
    packages, read = Packages(context), Distributions(context)
    read.add_packages_without_metadata(packages, "/conda", ("/usr/lib/python3/dist-packages",))
    assert {found.installer for found in read.installed} <= {"conda", "debian"}
    packages.find_owner("/usr/lib/libx.so", ".*")


@harness(
    [
        'ID="debian"\n# a = b\nhome = /usr/bin\n',
        '#define A (9)\n # define B "1.2+x"\n',
        "a: str = '1'\nb = {1: [-2]}",
    ]
)
def settings_and_constants(data):
    text = as_text(data)
    assert all(
        name in text for name in (*constants.parse_settings(text), *constants.parse_macros(text))
    )
    constants.parse_literals(text)


@harness([">= v12.4, <13,!=12.5.x", "~=2.21", "===2.6.0+cu124", "*"], RangeError)
def version(data):
    text = as_text(data)
    known = version_numbers(text)
    assert not known or version_numbers(".".join(map(str, known))) == known
    assert Range.parse(">=2,<13").accepts(text) in (True, False, None)
    with contextlib.suppress(RangeError):
        Range.parse_names(text)
    parsed = Range.parse(text)
    assert Range.parse(parsed.text).spans == parsed.spans


@harness(["cuda>=12.4 brand=tesla,driver>=470,driver<471 brand!=nvidia,arch=8.0"], RequirementError)
def nvidia_require(data):
    """Knowing less of the host may cost the answer, and never changes it."""

    def judge(term):
        return term.value == "nvidia" if term.key == "brand" else term.holds_for_version((12, 2))

    answer = evaluate(as_text(data), judge)
    assert evaluate(as_text(data), lambda term: None if term.key == "brand" else judge(term)) in (
        answer,
        None,
    )


@harness([_MODULERC, "/opt/modules:\ngcc/\ngcc/9.3(default:new) <H>\ncc(@gcc/9.3)\n"])
def modulerc(data):
    text = as_text(data)
    assert {found.kind for found in modulefiles.parse_modulerc(text, "gcc")} <= {
        "alias",
        "virtual",
        "hide",
        "forbid",
    }
    assert all(found.name for found in modulefiles.parse_listing(text))
    modulefiles.parse_cray_release(text)


@harness(
    [
        "pml = ucx # x\n/* a */ --mca btl '^tcp,self'\n-x A\n",
        "[a]\nUCX_TLS=rc,\\cuda ; x\nCPU model=1\nUCX_A=0",
    ]
)
def mpi_parameters(data):
    text = as_text(data)
    for value in (
        *mpi_settings.mca_parameters(text).values(),
        *mpi_settings.ucx_parameters(text).values(),
    ):
        assert value in text
        mpi_settings.mca_boolean(value)
        mpi_settings.ucx_list_allows(value, "cuda_copy", {"cuda": ["cuda_copy"]})


@harness([_SCRIPT])
def shell(data):
    tree = Files({"/entry.sh": data, "/opt/conda/envs/train/bin/python": b"\0"})
    reading = read_wrapper(tree, Launch("image", {"HOME": "/root"}, entrypoint=("/entry.sh",)))
    assert reading.prefix in (None, ("/entry.sh",))

    launch = Launch("image", {"HOME": "/root"}, cmd=("train",))
    reader = CommandReader(tree, launch, decides_conditions=True)
    with reader.within_limits():
        reader.read_program(["/entry.sh", "train"], Frame())
    assert all(call.argv for call in reader.calls)


@harness([_APPLICATION])
def application(data):
    paths = PathEvaluator("/app/main.py", "/app", {"HOME": "/root"})
    source = read_source(data, paths, is_main=True, with_writes=True)
    assert all(event.line > 0 for event in source.events if isinstance(event, Import))


@harness(
    ["root:x:0:0::/root:/bin/sh\napp:x:1000:100::/home/app:\nusers:x:100:app,b\n"], TargetError
)
def accounts(data):
    tree = Files({"/etc/passwd": data, "/etc/group": data})
    assert all(find_account(tree, user).home for user in ("", "app", "1000:users"))
