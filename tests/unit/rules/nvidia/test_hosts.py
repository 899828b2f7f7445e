"""Names of NVIDIA's GPUs, its tables, and NVIDIA_REQUIRE_* expressions."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from envcheck.cli.main import main
from envcheck.core.formats.nvidia_require import RequirementError, evaluate
from envcheck.core.subjects.device.gpus import GPUS
from envcheck.core.subjects.nvidia.data import TOOLKITS
from envcheck.core.version import version_numbers
from envcheck.matrix.gpu_names import find_gpu


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("gpu=H10O", ("H100", "sm_NN")),
        ("gpu=A100,drivr=535", ('"driver"',)),
        ("runtime=podman", ("docker",)),
        ("driver=>=535", ("550.54.15",)),
        ("gpu=MI300X,driver=535", ("MI300X",)),
        ("gpu=A100,gpu=H100", ("once",)),
        ("gpu=RTX 6000", ("RTX 6000 Ada",)),
    ],
)
def test_a_bad_host_exits_2(spec, words, capsys):
    assert main(["validate", "--host", spec]) == 2
    said = capsys.readouterr().err
    assert [word for word in ("--host", *words) if word not in said] == []


@pytest.mark.parametrize(
    ("name", "arch"),
    [
        *(
            ("a100", "sm_80"),
            ("NVIDIA H100 80GB HBM3", "sm_90"),
            ("Tesla V100-SXM2-16GB", "sm_70"),
            ("SM90", "sm_90"),
        ),
        *(
            ("NVIDIA A10G", "sm_86"),
            ("NVIDIA GeForce RTX 4090 D", "sm_89"),
            ("rtx3090", "sm_86"),
            ("A6000", "sm_86"),
        ),
        *(
            ("NVIDIA RTX 6000 Ada Generation", "sm_89"),
            ("AMD Instinct MI300X", "gfx942"),
            ("sm_8.6", "sm_86"),
        ),
        *(
            ("NVIDIA L20", "sm_89"),
            ("NVIDIA RTX 4000 SFF Ada Generation", "sm_89"),
            ("NVIDIA T1000 8GB", "sm_75"),
        ),
        ("gfx90a:xnack+", "gfx90a:xnack+"),
    ],
)
def test_gpus_as_people_and_tools_name_them(name, arch):
    assert find_gpu(name, GPUS).arch == arch


def test_the_tables_agree_with_themselves():
    assert [gpu for gpu in GPUS if find_gpu(gpu.model, GPUS) != gpu] == []
    for column in ("release", "driver", "ptx"):
        values = [version_numbers(getattr(toolkit, column)) for toolkit in TOOLKITS]
        assert values == sorted(values)
    assert all(
        version_numbers(toolkit.floor) <= version_numbers(toolkit.driver) for toolkit in TOOLKITS
    )


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(
    st.lists(
        st.sampled_from(
            ["cuda", "brand", "driver", ">", "=", "!", "<", " ", ",", "12", ".", "x", "\n", "٣"]
        )
    )
)
def test_any_requirement_is_answered_or_refused(pieces):
    try:
        answer = evaluate(
            "".join(pieces), lambda term: term.key == "brand" or term.holds_for_version((12, 2))
        )
    except RequirementError:
        answer = False
    assert answer in (True, False)
