"""Real imports, and Python packages that do not fit together."""

import shutil

import psutil
import pytest

from tests.support import stacks
from tests.support.files import FATBIN

DECLARED = 'imports = ["trainer"]'


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (
            "\nraise ValueError('no config')",
            ("raises ValueError: no config", "trainer/__init__.py:2"),
        ),
        ("import yaml_gone", ("ModuleNotFoundError", "provides yaml_gone")),
        ("import ctypes\nctypes.string_at(0)", ("crashes with SIGSEGV", "trainer/__init__.py:2")),
        ("import os\nos.kill(os.getpid(), 4)", ("SIGILL", "build for this CPU")),
        (
            "import os\nos.write(2, b'goodbye')\nos._exit(0)",
            ("ends the process (exit status 0)", "goodbye"),
        ),
        ("import sys\nsys.exit(0)", ("ends the process (SystemExit: 0)",)),
    ],
)
def test_failures_are_told_apart(root, source, words):
    root.package("trainer", source=source)
    root.judge(DECLARED, "exec").only("fail", "python-import", "trainer", *words)


def test_a_hang_is_traced_and_leaves_no_process(root):
    root.package(
        "trainer",
        source="import subprocess, time\nsubprocess.Popen(['sleep', '86399'])\ntime.sleep(600)",
    )
    root.judge(DECLARED, "exec", timeout=4).only(
        "fail", "python-import", "trainer", "hangs", "trainer/__init__.py:3", "--timeout"
    )
    assert not [
        p for p in psutil.process_iter(["cmdline"]) if p.info["cmdline"] == ["sleep", "86399"]
    ]


def test_noise_and_the_working_directory_do_not_disturb_a_probe(root):
    root.write("/json.py", "raise SystemExit")
    root.package(
        "trainer", source='import os\nos.write(1, b\'{"result": "exception"}\\n\\xff\' * 9999)'
    )
    verdict = root.judge(DECLARED, "exec")
    verdict.is_clean()
    verdict.has("pass", "python-import", "trainer")
    assert not list(root.at("trainer").glob("__pycache__"))


def test_a_module_that_is_not_installed_for_this_python(root, tier):
    root.write("/opt/other/lib/python3.9/site-packages/trainer/__init__.py")
    root.judge(DECLARED, tier).only(
        "fail", "python-import", "trainer", "not installed", "/opt/other", "--python"
    )


def test_a_module_built_for_another_python(root, tier):
    root.extension("trainer.cpython-38-x86_64-linux-gnu.so")
    root.judge(DECLARED, tier).only(
        "fail", "python-import", "trainer", "trainer.cpython-38", "Python 3.11"
    )


def test_modules_without_a_file_of_their_own(root, tier):
    root.judge('imports = ["sys", "math", "os.path", "json.decoder", "_ssl"]', tier).is_clean()
    root.judge('imports = ["json.nothing"]', tier).only("fail", "python-import", "json.nothing")


def test_a_hook_that_could_supply_a_module_makes_it_unknown(root):
    root.write(
        "hook.pth", "import sys, types; sys.modules['trainer'] = types.ModuleType('trainer')"
    )
    assert root.judge(DECLARED).only("unknown", "python-import", "trainer", "hook.pth").blocks()
    root.judge(DECLARED, "exec").is_clean()


def test_an_import_that_wants_the_driver_is_judged_from_its_files(root):
    matrix = stacks.needing(root, {"libcuda.so.1": ["cuInit"]})
    verdict = root.judge(matrix, "exec")
    verdict.is_clean()
    verdict.has("skip", "python-import", "trainer", "because there is no GPU driver")
    stacks.needing(root, {"libcuda.so.1": ["cuInit"], "libfast.so.1": []})
    root.judge(matrix, "exec").only("fail", "library-missing", "libfast.so.1")


def test_a_failure_inside_a_dependency_is_traced_to_its_library(root):
    stacks.needing(root, {"libGL.so.1": []}, "cv2")
    root.package(
        "trainer",
        source=(
            "try:\n    import cv2\nexcept ImportError as e:\n    raise RuntimeError('no') from e"
        ),
    )
    root.judge(DECLARED, "exec").only(
        "fail", "library-missing", "libGL.so.1", "import trainer fails"
    )


def test_a_failed_ctypes_load_is_traced_too(root):
    root.library("/opt/fast/libfast.so.1")
    root.package("trainer", source="import ctypes\nctypes.CDLL('libfast.so.1')")
    root.judge(DECLARED, "exec").only("fail", "library-missing", "libfast.so.1", "/opt/fast")


def test_one_broken_framework_is_one_finding(root):
    stacks.torch(root, source="raise RuntimeError('broken')")
    root.package("torchvision", source="import torch")
    root.judge(tier="exec").only("fail", "python-import", "torch", "import torchvision")


def test_a_discovered_package_that_fails_by_itself_only_warns(root):
    root.extension("gpulib/core.abi3.so", FATBIN)
    root.package("gpulib", source="raise RuntimeError('set GPULIB_HOME')")
    root.judge(tier="exec").only("warn", "python-import", "gpulib", "GPULIB_HOME")
    root.judge('imports = ["gpulib"]', "exec").only("fail", "python-import", "gpulib")


def test_waiving_one_cause_does_not_hide_another(root):
    root.extension("trainer/_ops.abi3.so", needs={"libfast.so.1": []})
    root.package("trainer", source="raise ValueError('also broken')\nfrom . import _ops")
    waiver = DECLARED + '\n[[waive]]\nrule = "library-missing"\nreason = "mounted at run time"'
    root.judge(waiver, "exec").has("fail", "python-import", "trainer", "also broken")


def test_an_import_under_a_condition_that_does_not_hold(root):
    when = '[[when]]\nif = { python = "%s" }\nimports = ["trainer"]\nreason = "new code"'
    root.judge(when % "3.8").is_clean()
    root.judge(when % "3.11").only("fail", "python-import", "trainer", "new code")


def test_secrets_stay_out_of_the_report(root):
    root.env.update(
        HF_TOKEN="hf_abcdef123456",
        NVIDIA_API_KEY="nvapi-998877",
        PRIVATE="plain-value",
        NCCL_DEBUG="INFO",
    )
    root.env.update(NVIDIA_LICENSEKEY="nvapi-111222", DB_PWD="hf_abcdef-too", NCCL_IB_PKEY="0x8001")
    said = "os.environ['HF_TOKEN'] + os.environ['DB_PWD'] + ' https://me:pw@host/x'"
    root.package("trainer", source=f"import os\nraise ValueError({said})")
    verdict = root.judge(DECLARED, "exec")
    text = str(verdict.report.to_json())
    assert [word for word in ("hf_abcdef", "nvapi-", "plain-value", "me:pw") if word in text] == []
    assert (verdict.facts.env["NCCL_DEBUG"], verdict.facts.env["NCCL_IB_PKEY"]) == (
        "INFO",
        "0x8001",
    )


def test_a_broken_pythonhome(root, tier):
    root.env["PYTHONHOME"] = "/opt/gone"
    root.judge(tier=tier).only("fail", "python-interpreter", "python", "Unset PYTHONHOME")


def test_the_named_python_does_not_exist(root):
    root.judge(python="/opt/gone/python").only(
        "fail", "python-interpreter", "python", "/opt/gone/python"
    )


def botocore(root, urllib3):
    root.package("urllib3", urllib3, "DEFAULT_CIPHERS = ''" if urllib3.startswith("1.") else "")
    root.package(
        "botocore", "1.22.12", "from urllib3 import DEFAULT_CIPHERS", ["urllib3 (<1.27,>=1.25.4)"]
    )


def test_a_conflict_fails_only_if_the_import_does(root):
    botocore(root, "2.6.3")
    root.judge(tier="exec").is_clean()
    root.package("trainer", requires=["botocore"])
    root.judge(DECLARED, "exec").only("warn", "python-requirement", "botocore", "urllib3", "2.6.3")
    root.package("trainer", source="import botocore")
    root.judge(DECLARED, "exec").only(
        "fail", "python-requirement", "botocore", "DEFAULT_CIPHERS", "<1.27"
    )
    botocore(root, "1.26.20")
    root.judge(DECLARED, "exec").is_clean()


def test_a_required_package_is_gone(root):
    root.package("trainer", source="import typing_extensions", requires=["typing-extensions>=4"])
    root.judge(DECLARED).only("fail", "python-requirement", "trainer", "will fail", "not installed")
    root.judge(DECLARED, "exec").only(
        "fail", "python-requirement", "trainer", "typing-extensions>=4"
    )


def test_markers_extras_and_vendor_versions(root):
    root.package("torch", "2.8.0a0+git7d205b2", requires=['gone; extra == "fast"'])
    requires = [
        "torch>=2.8",
        'old; python_version < "3.9"',
        'win; sys_platform == "win32"',
        'dev; extra == "dev"',
        "not valid!",
    ]
    root.package("trainer", requires=requires)
    root.judge(DECLARED).is_clean()
    root.package("trainer", requires=["torch[fast]"])
    root.judge(DECLARED).only("warn", "python-requirement", "torch", "gone")


def test_numpys_complaint_on_stderr_fails_an_import_that_exits_well(root):
    root.package("numpy", "2.0.0")
    complaint = "A module that was compiled using NumPy 1.x cannot be run in\\nNumPy 2.0.0"
    root.package(
        "trainer",
        source=f"import sys\nprint('{complaint}' + 'traceback\\n' * 900, file=sys.stderr)",
    )
    root.judge(DECLARED, "exec").only("fail", "numpy-abi", "numpy", "numpy<2")


def test_torch_is_asked_for_an_array(root):
    stacks.torch(root, source="def zeros(n):\n    raise RuntimeError('Numpy is not available')")
    root.judge(tier="exec").is_clean()
    root.package("numpy", "2.0.0")
    root.judge(tier="exec").only("fail", "numpy-abi", "numpy", "Numpy is not available")


@pytest.mark.parametrize(
    ("numpy", "built", "fails"),
    [
        ("2.0.0", "core._multiarray_umath", True),
        ("2.0.0", "_core._multiarray_umath", False),
        ("2.0.0", "_core", False),  # as in Rust's binding
        ("1.26.4", "core._multiarray_umath", False),
    ],
)
def test_the_numpy_that_an_extension_was_compiled_against(root, numpy, built, fails):
    root.package("numpy", numpy)
    text = rf"numpy.{built}\0module compiled against ABI version"
    verdict = root.judge(stacks.needing(root, {}, text=text, uses=["PyCapsule_GetPointer"]))
    assert [found.rule for found in verdict.complaints] == ["numpy-abi"] * fails


def overwrite_nccl(root, version):
    stacks.nccl(root, stacks.NCCL_WHEEL, version)
    root.distribution("nvidia-nccl-cu11", version, [stacks.NCCL_WHEEL])


BOTH = "nvidia-nccl-cu11 and nvidia-nccl-cu12"


def test_the_wheel_that_won_lacks_a_symbol(root, tier):
    stacks.torch(root)
    overwrite_nccl(root, "2.14.3")
    words = (
        "ncclCommRegister",
        "nvidia-nccl-cu11 2.14.3 overwrote nvidia-nccl-cu12 2.21.5",
        "nvidia-nccl-cu12==2.21.5",
    )
    root.judge(tier=tier).only("fail", "package-clobbered", BOTH, *words)


def test_the_wheel_that_won_is_for_another_cuda_major(root):
    stacks.torch(root)
    overwrite_nccl(root, "2.20.5")
    verdict = root.judge('[require]\nnccl = "2.20.5"')
    verdict.only("fail", "package-clobbered", BOTH, "built for CUDA 12", "CUDA 11")


def test_the_right_wheel_won(root):
    overwrite_nccl(root, "2.14.3")
    stacks.torch(root)
    root.judge().only("warn", "package-clobbered", BOTH, "nvidia-nccl-cu12 2.21.5 overwrote")


def test_wheels_that_share_no_library_coexist(root):
    stacks.torch(root)
    stacks.cudart(root, "11.8.89")
    root.judge().is_clean()


def test_the_extension_that_won_needs_another_cuda(root):
    stacks.cudart(root, "13.0.1")
    for major in (13, 12):
        root.extension("nixl_ep/nixl_ep_cpp.abi3.so", needs={f"libcudart.so.{major}": []})
        root.distribution(f"nixl-cu{major}", "1.0", ["nixl_ep/nixl_ep_cpp.abi3.so"])
    root.judge().only("fail", "package-clobbered", "nixl-cu12 and nixl-cu13", "libcudart.so.12")


def test_the_cpu_build_overwrote_the_gpu_build(root):
    module = "onnxruntime/capi/onnxruntime_pybind11_state.abi3.so"
    root.write("onnxruntime/__init__.py")
    for name in ("onnxruntime-gpu", "onnxruntime"):
        root.extension(module, text=name)
        root.distribution(name, "1.20.0", [module])
    root.judge().only(
        "fail", "package-clobbered", "onnxruntime and onnxruntime-gpu", "without GPU support"
    )


@pytest.mark.parametrize(
    "then", ["os.abort()", "import gone", "os.write(2, b'bad config'); os._exit(3)"]
)
def test_mentioning_the_driver_excuses_no_other_failure(root, then):
    said = "libcuda.so.1: cannot open shared object file"
    source = (
        f"import os\ntry:\n    raise OSError({said!r})\nexcept OSError as e:\n"
        f"    os.write(2, b'{said}\\n')\n    {then}"
    )
    root.package("trainer", source=source)
    root.judge(DECLARED, "exec").only("fail", "python-import", "trainer")


def test_a_folder_that_an_uninstall_left_is_no_module(root, tier):
    root.write("torch/__pycache__/version.pyc")
    root.judge(tier=tier).is_clean()
    root.judge('imports = ["torch"]', tier).only("fail", "python-import", "torch", "not installed")
    root.distribution("torch", "2.6.0")
    root.judge(tier=tier).only("fail", "python-import", "torch", "not installed")


def test_what_a_wrapper_of_python_sets_counts(root):
    stacks.torch(root)
    stacks.nccl(root, "/opt/old/libnccl.so.2", "2.14.3")
    root.write(
        "/usr/local/bin/python3",
        '#!/bin/sh\nexport LD_LIBRARY_PATH=/opt/old\nexec /usr/bin/python3.11 "$@"\n',
    )
    root.judge().has("unknown", "python-interpreter", "python", "wrapper")
    root.judge(tier="exec").only("fail", "library-shadowed", "libnccl.so.2")


def test_a_package_whose_extension_is_at_the_top_level_is_imported(root):
    root.extension("flash_attn_2_cuda.abi3.so", FATBIN)
    root.write("flash_attn/__init__.py", "import einops")
    root.distribution("flash-attn", "2.7", ["flash_attn/__init__.py", "flash_attn_2_cuda.abi3.so"])
    root.judge(tier="exec").only("fail", "python-import", "flash_attn", "einops")


def test_the_requirement_behind_a_failed_load_is_its_fix(root, tier):
    stacks.torch(root, requires=["nvidia-nccl-cu12==2.21.5"])
    shutil.rmtree(root.at("nvidia_nccl_cu12-2.21.5.dist-info"))
    stacks.nccl(root, stacks.NCCL_WHEEL, "2.14.3")
    root.distribution("nvidia-nccl-cu12", "2.14.3", [stacks.NCCL_WHEEL])
    root.judge(tier=tier).only(
        "fail", "symbol-missing", "libnccl.so.2", "pip install 'nvidia-nccl-cu12==2.21.5'"
    )


@pytest.mark.parametrize("tier", ["static", "exec"])
@pytest.mark.parametrize(("value", "outcome"), [("0", "pass"), ("1", "fail")])
def test_the_user_site_is_switched_off_as_python_reads_the_variable(root, tier, value, outcome):
    root.write("/home/app/.local/lib/python3.11/site-packages/trainer/__init__.py")
    root.env.update(HOME="/home/app", PYTHONNOUSERSITE=value)
    root.judge(DECLARED, tier).has(outcome, "python-import", "trainer")
