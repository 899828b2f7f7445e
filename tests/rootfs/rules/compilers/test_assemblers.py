"""The ptxas of Triton and XLA, and the trial builds."""

import pytest

from envcheck.core.findings import Outcome
from tests.support import compilers, stacks
from tests.support.compilers import hosts
from tests.support.rules import findings_of, matrix_of

TRITON = 'imports = ["triton"]'
SUBJECT = "ptxas for triton"


def builds_of(verdict):
    (use,) = verdict.facts.tools.uses
    return [(build.arch, build.result) for build in use.compiler.builds]


def test_tritons_ptxas_must_know_the_gpu(root):
    compilers.triton(root)
    verdict = root.judge(TRITON + hosts(old="H100", new="B300"))
    verdict.only("fail", "jit-tools", SUBJECT, "12.8.93", "sm_103", "TRITON_PTXAS_PATH", "12.9")
    assert verdict.hosts() == {"old": [], "new": ["fail jit-tools"]}
    assert not verdict.unchecked

    root.judge(hosts(new="B300")).only("warn", "jit-tools", SUBJECT, "may compile")

    root.env["TRITON_PTXAS_PATH"] = "/opt/ptxas"
    root.judge(TRITON + hosts(new="B300")).only("fail", "jit-tools", SUBJECT, "12.8.93")
    compilers.program(root, "/opt/ptxas", "13.0.88")
    root.judge(TRITON + hosts(new="B300")).is_clean()
    root.judge(TRITON + hosts(old="V100")).only("fail", "jit-tools", SUBJECT, "dropped")
    root.judge(TRITON + hosts(old="H100 570.26")).only("warn", "jit-tools", SUBJECT, "driver 580")


OLDER_MAJORS = "if major == 11:\n return 70 + minor\nif major == 10:\n return 63 + minor\n"
UP_TO_12_5 = f"if major == 12:\n return 80 + minor\n{OLDER_MAJORS}raise Error"
UP_TO_12_6 = f"elif minor == 6:\n return 85\n{OLDER_MAJORS}raise Error"
UP_TO_12_9 = f"return 80 + minor - 1\n{OLDER_MAJORS}raise Error"


@pytest.mark.parametrize(
    ("source", "newest", "refused", "fix"),
    [
        (UP_TO_12_5, "12.5.82", "12.6.85", "Upgrade triton."),
        (UP_TO_12_6, "12.6.85", "12.8.93", "Upgrade triton."),
        (UP_TO_12_9, "12.8.93", "13.0.88", "ptxas of CUDA 12.9,"),
    ],
)
def test_a_ptxas_may_be_too_new_for_triton(root, source, newest, refused, fix):
    compilers.triton(root, newest, source)
    root.judge(TRITON + hosts(old="H100")).is_clean()
    root.judge(TRITON + hosts(new="B300")).only("fail", "jit-tools", SUBJECT, fix)

    compilers.triton(root, refused, source)
    root.judge(TRITON + hosts(old="H100")).only("fail", "jit-tools", SUBJECT, "too new")


def test_tritons_gcc_needs_the_c_librarys_headers(root):
    compilers.triton(root)
    root.at("/usr/bin/gcc").unlink()
    compilers.gcc(root, 12)
    root.judge(TRITON).only("fail", "jit-tools", "triton", "no stdlib.h", "libc6-dev")

    root.write("/usr/include/stdlib.h")
    root.judge(TRITON).is_clean()


def test_an_interpreted_triton_needs_no_compiler(root):
    root.package("triton")
    root.env["TRITON_INTERPRET"] = "1"
    root.judge(TRITON).is_clean()


def test_a_second_ptxas_serves_the_newer_gpus(root):
    source = "def get_ptxas(arch: int):\n    return ptxas_blackwell if arch >= 100 else ptxas\n"
    compilers.triton(root, source=source)
    root.judge(TRITON).only("fail", "jit-tools", SUBJECT, "not found", "ptxas-blackwell")

    compilers.program(root, "triton/backends/nvidia/bin/ptxas-blackwell", "13.0.88")
    root.judge(TRITON + hosts(old="V100", new="B300")).is_clean()


def test_a_call_in_the_application_warns_of_no_c_compiler(root):
    stacks.torch(root, requires=["triton"])
    root.package("triton")
    root.write(
        "/app/train.py", "'No torch.compile here'\nimport torch\n# torch.compile(f) is slow\n"
    )
    matrix = '[job]\ncommand = ["python3", "/app/train.py"]'
    verdict = root.judge(matrix)
    verdict.is_clean()
    verdict.has("skip", "jit-tools", "triton", "no compiler", "`imports`")

    root.write("/app/train.py", "import torch\nmodel = torch.compile(print)\n")
    root.judge(matrix).only("warn", "jit-tools", "triton", "torch.compile", "no compiler")


def test_jax_takes_the_wheels_ptxas_before_that_on_path(root):
    root.library("jaxlib/cuda/_versions.so")
    root.package("jax")
    gpu = '\n[hosts.new]\ngpu = "B200"'
    root.write("nvidia/cuda_nvcc/nvvm/libdevice/libdevice.10.bc")
    compilers.program(root, "/usr/bin/ptxas", "12.9.86")
    matrix = 'imports = ["jax"]' + gpu
    root.judge(matrix).is_clean()

    compilers.program(root, "nvidia/cuda_nvcc/bin/ptxas", "12.4.131")
    root.judge(matrix).only("fail", "jit-tools", "ptxas for jax", "12.4.131", "sm_100")


def install_jax_for_cuda_12(root):
    root.library("jax_plugins/xla_cuda12/xla_cuda_plugin.so")
    root.package("jax")


def select_jit_failures(verdict):
    return [found.message for found in verdict.complaints if found.rule == "jit-tools"]


def test_jax_takes_the_wheel_of_another_cuda_only_if_it_names_it(root):
    install_jax_for_cuda_12(root)
    root.write("nvidia/cuda_nvcc/nvvm/libdevice/libdevice.10.bc")
    compilers.program(root, "nvidia/cuda_nvcc/bin/ptxas", "12.9.86")
    compilers.program(root, "nvidia/cu13/bin/ptxas", "13.0.88")
    matrix = 'imports = ["jax"]' + hosts(old="V100")
    assert select_jit_failures(root.judge(matrix)) == []

    root.write("jax/_src/lib/__init__.py", "import_module('nvidia.cu13')")
    root.judge(matrix).has("fail", "jit-tools", "ptxas for jax", "13.0.88", "dropped")


def test_jax_on_the_cpu_needs_no_ptxas(root):
    install_jax_for_cuda_12(root)
    matrix = 'imports = ["jax"]\n'
    root.judge(matrix).has("fail", "jit-tools", "jax", "no ptxas")
    assert select_jit_failures(root.judge(matrix + 'accelerator = "none"')) == []

    root.env["JAX_PLATFORMS"] = "cpu"
    assert select_jit_failures(root.judge(matrix)) == []


def test_each_architecture_is_built_once_and_counts_only_for_itself(root):
    compilers.triton(root, version="", refused="sm_103")
    verdict = root.judge(TRITON + hosts(a="H100", b="H200", c="B300"), "exec")

    assert verdict.only("fail", "jit-tools", SUBJECT, "sm_103", "not defined").basis == "run"
    assert builds_of(verdict) == [("sm_90", "built"), ("sm_103", "refused"), ("", "built")]

    later = findings_of(["jit-tools"], verdict.facts, matrix_of(TRITON + hosts(d="A100")))
    (on_host,) = [finding for finding in later if finding.host]
    assert on_host.outcome is Outcome.UNKNOWN
    assert not on_host.blocks()


def test_a_compiler_that_builds_nothing_is_one_finding(root):
    compilers.triton(root)
    root.env["BROKEN"] = "1"
    verdict = root.judge(TRITON + hosts(a="H100", b="A100"), "exec")
    assert verdict.only("fail", "jit-tools", SUBJECT, "cicc: not found").host is None


def test_a_compiler_that_hangs_is_not_checked(root):
    compilers.triton(root)
    root.env["HANGS"] = "1"
    verdict = root.judge(TRITON + hosts(a="H100", b="A100"), "exec", timeout=2)

    verdict.is_clean()
    verdict.has("skip", "jit-tools", SUBJECT, "more than 2 s")
    assert builds_of(verdict) == [("sm_90", "unable"), ("sm_80", "unable")]
