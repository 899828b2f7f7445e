"""The stand-in under real programs, beside NVIDIA's real libcudart, and inside a target."""

import json
import os
import subprocess
import zipfile
from pathlib import Path

import pytest

from envcheck.core.agent import Request
from envcheck.core.plan import Launch, Plan
from envcheck.core.stand_in import session
from envcheck.targets.transport import collector
from tests.support.gpu_tools import debian_packages
from tests.support.images import run, wheel
from tests.support.needs import need_tool
from tests.support.nvidia_headers import WHEELS, cuda_files
from tests.support.roots import Root, need_sandbox
from tests.support.stand_in import COUNT_GPUS_IN_A_CHILD, H100, ask, run_with_gpu
from tests.support.stand_in_build import find_zig

CALLER = Path(__file__).with_name("caller.c")
EXPECTED = """\
threads: 8
properties: NVIDIA H100, 9.0, 132 multiprocessors, 227 KiB shared
untouched: 1023
runtime: 0 13000 9 0 101
cudaMalloc: fails
driver: 0 801
nvml: 580.65.06
child: 1
at exit: 1"""


def build_library(path, source, *options):
    path.with_name("library.c").write_text(source)
    run(need_tool("gcc"), "-shared", "-fPIC", path.with_name("library.c"), "-o", path, *options)
    return path


@pytest.mark.parametrize("major", WHEELS)
def test_a_program_that_links_the_real_runtime(major, tmp_path):
    cuda = cuda_files(major)
    (runtime,) = (cuda / "lib").iterdir()

    # As with NVIDIA's stubs, these give the program the names to ask for and nothing else.
    driver = build_library(
        tmp_path / "driver", "void cuInit() {} void cuMemAlloc_v2() {}", "-Wl,-soname,libcuda.so.1"
    )
    nvml = build_library(
        tmp_path / "nvml",
        "void nvmlInit_v2() {} void nvmlSystemGetDriverVersion() {}",
        "-Wl,-soname,libnvidia-ml.so.1",
    )
    options = ("-I", cuda / "include", "-pthread", f"-Wl,-z,now,-rpath,{cuda}/lib")
    run(need_tool("gcc"), CALLER, runtime, driver, nvml, *options, "-o", tmp_path / "caller")

    assert run_with_gpu(tmp_path / "caller") == EXPECTED


def test_a_caller_that_names_no_version_gets_the_smallest_structure(tmp_path):
    source = """
        int cudaGetDeviceProperties(void *, int);
        int ask(void *properties) { return cudaGetDeviceProperties(properties, 0); }
    """
    library = build_library(tmp_path / "libask.so", source)
    code = f"""
buffer = create_string_buffer(b"#" * 2000, 2000)
answer(CDLL({str(library)!r}).ask(buffer), len(buffer.raw.rstrip(b"#")))
"""
    assert ask(code) == [0, 728]


def test_a_constructor_that_runs_before_the_stand_ins_sees_the_gpu(tmp_path):
    source = """
        #include <stdio.h>
        int cuInit(unsigned);
        __attribute__((constructor)) static void start(void) { printf("%d", cuInit(0)); }
    """
    library = build_library(tmp_path / "libearly.so", source)

    assert run_with_gpu(need_tool("true"), LD_PRELOAD=str(library)) == "0"


@pytest.mark.parametrize("name", ["libcuda.so.1", "libcuda.so", "libnvidia-ml.so.1"])
@pytest.mark.parametrize("variable", ["LD_LIBRARY_PATH", "LD_PRELOAD"])
def test_it_wins_over_the_jobs_own_copy(name, variable, tmp_path):
    source = "int cuInit() { return 34; } int nvmlInit_v2() { return 9; }"
    stub = build_library(tmp_path / name, source, f"-Wl,-soname,{name}")
    values = {"LD_LIBRARY_PATH": str(tmp_path), "LD_PRELOAD": str(stub)}
    function = "cuInit" if "cuda" in name else "nvmlInit_v2"

    assert ask(f"answer(CDLL({name!r}).{function}(0))", **{variable: values[variable]}) == [0]


def count_gpus_in_sandbox(root, python, *mounts):
    """Send the collector as the transport does, with an agent that only opens the stand-in."""
    need_sandbox()
    payload = collector._build_payload(Request(Launch("node", {}), Plan(tier="exec")), "mark")
    boot, _, line = payload.rstrip().rpartition(b"\n")
    message = json.loads(line)
    agent = f"def serve(mark, request): exec({COUNT_GPUS_IN_A_CHILD!r})"
    message["files"]["envcheck/core/agent.py"] = agent

    isolation = ("--unshare-all", "--uid", "1000", "--gid", "1000", "--cap-drop", "ALL")
    sandbox = ("bwrap", "--ro-bind", root.folder, "/", "--dev", "/dev", *mounts, *isolation)
    done = subprocess.run(
        [*sandbox, *collector.build_collector_argv(python)],
        input=boot + b"\n" + json.dumps(message).encode() + b"\n",
        capture_output=True,
        timeout=60,
    )
    return (done.stdout + done.stderr).decode().strip()


def test_it_reaches_python_37_without_root_or_a_writable_disk(tmp_path):
    root = Root(tmp_path, "py37")

    assert count_gpus_in_sandbox(root, "/opt/conda/bin/python3.7", "--proc", "/proc") == "1"


def test_a_target_without_proc_says_so(root):
    assert count_gpus_in_sandbox(root, "/usr/bin/python3") == "/proc is not mounted"


@pytest.mark.integration
def test_the_arm64_build_under_qemu(tmp_path, monkeypatch):
    debian = debian_packages("qemu-user-static", "libc6-arm64-cross")
    runtime_wheel = wheel(WHEELS[13][0], "--platform=manylinux2014_aarch64")
    with zipfile.ZipFile(runtime_wheel) as archive:
        runtime = archive.extract("nvidia/cu13/lib/libcudart.so.13", tmp_path)

    preloads = []
    for soname, content in session._read_libraries("aarch64").items():
        (tmp_path / soname).write_bytes(content)
        preloads.append(str(tmp_path / soname))

    monkeypatch.setenv("ZIG_GLOBAL_CACHE_DIR", str(tmp_path / "cache"))
    options = ("-target", "aarch64-linux-gnu", "-I", cuda_files(13) / "include")
    run(find_zig(), "cc", *options, CALLER, runtime, *preloads, "-o", tmp_path / "caller")

    env = {
        **session._describe_gpu(H100),
        "LD_PRELOAD": ":".join(preloads),
        "LD_LIBRARY_PATH": os.path.dirname(runtime),
    }
    qemu = (debian / "usr/bin/qemu-aarch64-static", "-L", debian / "usr/aarch64-linux-gnu")
    settings = [word for name, value in env.items() for word in ("-E", f"{name}={value}")]

    assert run(*qemu, *settings, tmp_path / "caller") == EXPECTED
