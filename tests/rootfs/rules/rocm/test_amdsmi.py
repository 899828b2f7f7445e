"""The amdsmi binding against the library that it loads."""

import re

import pytest

from tests.support import rocm, stacks
from tests.support.rocm import BESIDE, HOME, IMPORTS_IT, LIB, NEWER_SMI

WRAPPER = "amdsmi/amdsmi_wrapper.py"
DECLARED = 'imports = ["amdsmi"]'
GOES_WITHOUT = "try:\n    import amdsmi\nexcept (KeyError, AttributeError):\n    pass\n"


@pytest.fixture
def bound(root):
    """PyPI's real binding is installed, and these are the functions that it looks up."""
    rocm.real_wheel(root, "amdsmi==7.0.2")
    return re.findall(r"\.so'\]\.(\w+)", root.at(WRAPPER).read_text())


def older(names):
    assert NEWER_SMI in names
    return [name for name in names if name != NEWER_SMI]


def test_a_binding_that_is_too_new_stops_import_torch(root, bound, tier):
    rocm.runtime(root)
    rocm.torch(root, cuda_source=IMPORTS_IT)
    rocm.amd_smi(root, bound)
    healthy = root.judge(tier=tier)
    healthy.is_clean()
    assert healthy.facts.rocm.binding.binds == len(set(bound))
    assert healthy.facts.components["amd-smi"].installations[0].loaded_by == ("import torch",)
    rocm.amd_smi(root, older(bound))
    verdict = root.judge(tier=tier)
    verdict.only(
        "fail",
        "amdsmi-binding",
        "amdsmi",
        "import torch",
        NEWER_SMI,
        "7.0.2",
        f"{HOME}/share/amd_smi",
    )
    probe = verdict.entry("torch").probe
    assert (
        probe is None or "import torch" in verdict.has("fail", "amdsmi-binding", "amdsmi").explains
    )


def test_it_only_warns_where_no_entry_point_stops(root, bound, tier):
    rocm.runtime(root)
    rocm.amd_smi(root, older(bound))
    rocm.torch(root, cuda_source=GOES_WITHOUT)
    root.judge(tier=tier).only("warn", "amdsmi-binding", "amdsmi", "continues without amdsmi")
    root.judge(DECLARED, tier).only("fail", "amdsmi-binding", "amdsmi", "import amdsmi")


def test_rocm_home_comes_before_the_loaders_search(root, bound, tier):
    rocm.runtime(root)
    rocm.amd_smi(root, bound)
    root.library("/opt/old/lib/libamd_smi.so", older(bound))
    root.judge(DECLARED, tier).is_clean()
    root.env["ROCM_HOME"] = "/opt/old"
    root.judge(DECLARED, tier).only(
        "fail", "amdsmi-binding", "amdsmi", "/opt/old/lib/libamd_smi.so"
    )
    root.library("/opt/old/lib/libamd_smi.so", older(bound), needs={"libdrm_gone.so.1": []})
    root.judge(DECLARED, tier).is_clean()


def test_a_binding_without_any_library(root, bound, tier):
    root.judge(tier=tier).is_clean()
    root.judge(DECLARED, tier).only(
        "fail", "amdsmi-binding", "amdsmi", "/opt/rocm/lib/libamd_smi.so: not found"
    )


@pytest.mark.parametrize(
    ("source", "outcome"), [(IMPORTS_IT, "fail"), ("if False:\n    import amdsmi\n", "skip")]
)
def test_some_cuda_builds_of_torch_import_it_too(root, bound, source, outcome):
    stacks.torch(root, source=source)
    root.judge().has(outcome, "amdsmi-binding", "amdsmi")


def test_two_builds_in_one_process(root, tier):
    rocm.runtime(root)
    rocm.amd_smi(root)
    rocm.torch(root, needs=["libamd_smi.so.25"], cuda_source=IMPORTS_IT)
    root.write(WRAPPER, BESIDE)
    root.write("amdsmi/libamd_smi.so", root.at(f"{LIB}/libamd_smi.so").read_bytes())
    root.package("amdsmi", "25.1.0", "from . import amdsmi_wrapper\n")
    root.judge(tier=tier).is_clean()
    root.library("amdsmi/libamd_smi.so", ["amdsmi_init"], soname="libamd_smi.so.24")
    root.judge(tier=tier).only(
        "warn", "amdsmi-binding", "amdsmi", "two builds", f"{LIB}/libamd_smi.so.25.1.60304"
    )


def test_torch_may_redirect_the_binding_to_the_library_that_it_has(root):
    rocm.runtime(root)
    rocm.amd_smi(root)
    rocm.torch(
        root,
        needs=["libamd_smi.so.25"],
        cuda_source="with _amdsmi_cdll_hook():\n    import amdsmi\n",
    )
    root.write(WRAPPER, BESIDE)
    root.library("amdsmi/libamd_smi.so", ["amdsmi_init"], soname="libamd_smi.so.24")
    root.package("amdsmi", "24.7.1", "from . import amdsmi_wrapper\n")
    root.judge().has("pass", "amdsmi-binding", "amdsmi", LIB)


def test_a_wrapper_that_cannot_be_parsed_is_unknown(root):
    root.write(WRAPPER, "def broken(:\n")
    root.package("amdsmi")
    assert root.judge(DECLARED).only("unknown", "amdsmi-binding", "amdsmi", WRAPPER).blocks()
