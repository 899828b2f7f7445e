"""Imports that cannot work for a reason that their files show, predicted and then really tried."""

import json
import re
from dataclasses import replace

import pytest

from envcheck.core.facts.nvidia import DriverFile, DriverSearch, Nvidia
from envcheck.matrix import Matrix
from envcheck.report.text import format_finding
from envcheck.rules.evaluation import evaluate
from tests.support import stacks
from tests.support.roots import Root

OWN = ".cpython-311-x86_64-linux-gnu.so"
MACH_O = bytes.fromhex("cffaedfe0c000001") + bytes(999)
LFS_POINTER = (
    "version https://git-lfs.github.com/spec/v1\noid sha256:" + "0" * 64 + "\nsize 12345\n"
)
# The package, the only suffix that its extension has, and the words of the failure
SUFFIXES = {
    "own": (OWN, None),
    "stable": (".abi3.so", None),
    "bare": (".so", None),
    "older": (".cpython-310-x86_64-linux-gnu.so", "Python 3.10, and the job's is 3.11"),
    "macos": (".cpython-311-darwin.so", "3.11 on darwin"),
    "musl": (".cpython-311-x86_64-linux-musl.so", "x86_64-linux-musl"),
    "arm": (".cpython-311-aarch64-linux-gnu.so", "aarch64-linux-gnu"),
    "threaded": (".cpython-311t-x86_64-linux-gnu.so", "free-threaded"),
    "debug": (".cpython-311d-x86_64-linux-gnu.so", "(debug)"),
    "multiarch": (".abi3-x86_64-linux-gnu.so", "the job's imports"),
    "pypy": (".pypy311-pp73-x86_64-linux-gnu.so", "the job's imports"),
    "windows": (".cp311-win_amd64.pyd", "on Windows"),
}
OTHERS = {
    "beside": None,
    "opened": None,
    "init_in_library": None,
    "top": "3.11 on darwin",
    "lazy._ops": "3.11 on darwin",
    "other_cpu": "built for aarch64",
    "lfs_extension": "Git LFS pointer",
    "macos_inside": "built for macOS",
    "renamed": "does not define PyInit__renamed",
    "newer_api": "PyLong_AsInt, which Python 3.11.2 lacks",
    "lfs_source": "Git LFS pointer",
    "utf16": "NUL bytes",
    "dangling": "/opt/gone/dangling.py",
    "bytecode": "bytecode of Python 3.8",
}
EXPECTED = {**{name: words for name, (_, words) in SUFFIXES.items()}, **OTHERS}


@pytest.fixture(scope="module")
def modules(tmp_path_factory):
    root = Root(tmp_path_factory.mktemp("modules"))
    root.extension("/opt/built/_C.so")
    extension = root.at("/opt/built/_C.so").read_bytes()

    def package(name, file, content=extension):
        root.write(f"{name}/{file}", content)
        root.package(name, source=f"from . import {file.partition('.')[0]}")

    for name, (suffix, _) in SUFFIXES.items():
        package(name, f"_C{suffix}")

    package("beside", f"_C{OWN}")
    root.write("beside/_C.cpython-311-darwin.so", MACH_O)
    root.write("beside/_C.abi3.so", b"")
    root.write("top.cpython-311-darwin.so", MACH_O)
    root.write("lazy/_ops.cpython-311-darwin.so", MACH_O)
    root.package("lazy", source="def ops():\n    from . import _ops")

    package("other_cpu", "_C.abi3.so", extension[:18] + b"\xb7\0" + extension[20:])
    package("lfs_extension", "_lfs.abi3.so", LFS_POINTER)
    package("macos_inside", "_mac.abi3.so", MACH_O)
    package("renamed", f"_renamed{OWN}")
    root.extension("newer_api/_new.abi3.so", uses=["PyLong_AsInt", "PyLong_AsLong"])
    root.package("newer_api", source="from . import _new")
    root.library("init_in_library/_C.so", needs={"/opt/built/_C.so": []}, soname="libthin.so")
    root.package("init_in_library", source="from . import _C")
    root.library("opened/libfast.so")
    root.write("opened/api.py", "from . import libfast")
    root.package(
        "opened",
        source=(
            "import ctypes\nlibfast = ctypes.CDLL(__path__[0] + '/libfast.so')\nfrom . import api"
        ),
    )

    package("lfs_source", "weights.py", LFS_POINTER)
    root.write("utf16.py", "x = 1\n".encode("utf-16"))
    root.link("dangling.py", "/opt/gone/dangling.py")
    root.write("bytecode.pyc", (3413).to_bytes(2, "little") + b"\r\n" + bytes(40))
    return root


@pytest.fixture(scope="module", params=["static", "exec"])
def verdict(modules, request):
    return modules.judge(f"imports = {json.dumps(list(EXPECTED))}", request.param)


@pytest.mark.parametrize("name", EXPECTED)
def test_an_import_fails_with_its_cause_or_passes(verdict, name):
    probe = verdict.entry(name).probe
    assert probe is None or (probe.result == "ok") == (EXPECTED[name] is None)

    if EXPECTED[name] is None:
        verdict.has("pass", "python-import", name)
    else:
        failures = [
            found
            for found in verdict.complaints
            if re.match(f"import {name} (will )?fail", found.message)
        ]
        assert [found.outcome.value for found in failures] == ["fail"], verdict
        assert EXPECTED[name] in format_finding(failures[0])
        assert "not installed" not in format_finding(failures[0])


def test_each_cause_gives_one_finding(verdict):
    assert len(verdict.complaints) == sum(words is not None for words in EXPECTED.values()), verdict


@pytest.mark.integration
def test_of_late_builds_for_several_pythons_one_must_load(root):
    root.extension("trainer/py313/_ops.so", uses=["PyLong_AsInt"])
    root.package("trainer")
    root.judge('imports = ["trainer"]').only("fail", "symbol-missing", "_ops.so", "PyLong_AsInt")
    root.extension("trainer/py311/_ops.so", uses=["PyLong_AsLong"])
    root.judge('imports = ["trainer"]').is_clean()


NO_ACCELERATOR = 'accelerator = "none"\n'


@pytest.mark.parametrize("tier", ["static", pytest.param("exec", marks=pytest.mark.integration)])
def test_without_an_accelerator_nothing_brings_the_driver(root, tier):
    matrix = stacks.needing(root, {"libcuda.so.1": ["cuInit"]})
    verdict = root.judge(NO_ACCELERATOR + matrix, tier)
    verdict.only(
        "fail",
        "python-import",
        "trainer",
        "_native.abi3.so needs libcuda.so.1",
        "build for the CPU",
    )

    def outcomes(facts, **keys):
        return [
            found.outcome.value
            for found in evaluate(facts, Matrix(**keys))
            if found.rule == "python-import"
        ]

    assert outcomes(verdict.facts, accelerator="none") == ["warn"]
    assert outcomes(verdict.facts, imports=("trainer",)) == ["pass" if tier == "static" else "skip"]

    older = tuple(
        replace(entry, host_provided_at_start=None) for entry in verdict.facts.entry_points
    )
    assert outcomes(
        replace(verdict.facts, entry_points=older), accelerator="none", imports=("trainer",)
    ) == ["fail"]


def test_the_checking_machines_own_driver_does_not_stand_in_for_the_hosts(root):
    root.library("/usr/lib/libcuda.so.1", ["cuInit"])
    stacks.needing(root, {"libcuda.so.1": ["cuInit"]})
    facts = root.judge('imports = ["trainer"]').facts
    driver = facts.entry_points[1].libraries[-1].copy

    for kind, outcome in (("injected", "fail"), ("compat", "pass")):
        nvidia = Nvidia(searches=(DriverSearch("libcuda.so.1", "", (DriverFile(driver, kind),)),))
        findings = evaluate(
            replace(facts, nvidia=nvidia), Matrix(accelerator="none", imports=("trainer",))
        )
        assert [found.outcome.value for found in findings if found.rule == "python-import"] == [
            outcome
        ]


def test_without_an_accelerator_a_command_lacks_the_driver_too(root):
    root.program("/usr/local/bin/monitor", needs={"libnvidia-ml.so.1": ["nvmlInit"]})
    root.judge('commands = ["monitor"]').is_clean()
    root.judge(NO_ACCELERATOR + 'commands = ["monitor"]').only(
        "fail", "command", "monitor", "libnvidia-ml.so.1"
    )


@pytest.mark.integration
def test_without_an_accelerator_an_import_that_opens_the_driver_fails(root):
    root.package("trainer", source="import ctypes\nctypes.CDLL('libcuda.so.1')")
    root.judge(NO_ACCELERATOR + 'imports = ["trainer"]', "exec").only(
        "fail", "python-import", "trainer", "libcuda"
    )


def test_without_an_accelerator_a_driver_that_is_only_used_later_is_not_missed(root):
    root.library("vllm/_C.abi3.so", needs={"libcuda.so.1": ["cuInit"]})
    root.package("vllm")
    verdict = root.judge(NO_ACCELERATOR + 'imports = ["vllm"]')
    assert (verdict.entry("vllm").host_provided, verdict.complaints) == (("libcuda.so.1",), [])
