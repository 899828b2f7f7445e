import pytest

from envcheck.core.findings import Outcome
from tests.support import stacks
from tests.support.device import bundle, fatbin
from tests.support.roots import Root
from tests.support.waivers import CUDNN, GROUP, NCCL, UCX


@pytest.fixture(scope="module")
def shared_root(tmp_path_factory):
    """One root for the tests that only replace the package `trainer` in it."""
    return Root(tmp_path_factory.mktemp("shared"))


def waiving(rule, *subjects):
    return "".join(
        f'[[waive]]\nrule = "{rule}"\nsubject = "{subject}"\nreason = "known"\n'
        for subject in subjects
    )


def verdicts(verdict):
    return sorted((found.outcome.value, found.subject) for found in verdict.complaints)


@pytest.mark.parametrize("subject", [NCCL, "libnccl*", "libnccl", "*nccl*", f"{NCCL}, libother.so"])
def test_a_waiver_covers_only_the_library_that_it_names(shared_root, subject):
    matrix = stacks.needing(shared_root, {CUDNN: [], NCCL: [], UCX: []})

    verdict = shared_root.judge(matrix + waiving("library-missing", subject))

    assert verdicts(verdict) == [("fail", f"{CUDNN}, {UCX}"), ("waived", NCCL)]
    assert NCCL not in verdict.has("fail", "library-missing", f"{CUDNN}, {UCX}").message


@pytest.mark.parametrize(
    "subjects", [["libnccl*", CUDNN], [GROUP.subject], ["lib*"], [GROUP.subject, NCCL]]
)
def test_waivers_that_together_name_all_waive_all(shared_root, subjects):
    matrix = stacks.needing(shared_root, {CUDNN: [], NCCL: []})

    verdict = shared_root.judge(matrix + waiving("library-missing", *subjects))

    assert {found.outcome for found in verdict.complaints} == {Outcome.WAIVED}


def test_empty_files_are_waived_by_name_or_all_together(root):
    matrix = stacks.needing(root, {})
    for name in ("liba.so.1", "libb.so.1"):
        root.write(f"/usr/lib/{name}")

    one = root.judge(matrix + waiving("library-damaged", "libb.so.1"))
    both = root.judge(matrix + waiving("library-damaged", "empty files"))

    assert verdicts(one) == [("waived", "empty files libb.so.1"), ("warn", "empty files")]
    assert verdicts(both) == [("waived", "empty files")]


def test_gpu_code_is_judged_behind_a_waived_library(root):
    stacks.torch(root, needs={CUDNN: []})

    verdict = root.judge(waiving("library-missing", CUDNN), hosts=["gpu=B200"])

    assert verdicts(verdict) == [("fail", "torch"), ("waived", CUDNN)]


def test_a_waiver_for_a_frameworks_gpu_code_does_not_cover_its_extensions(root):
    stacks.torch(root, device=fatbin("sm_80"))
    matrix = stacks.needing(root, {"libc10.so": []}, "ops", source="import torch")
    root.extension("ops/_kernels.abi3.so", fatbin("sm_80"), needs={"libc10.so": []})

    assert verdicts(root.judge(matrix, hosts=["gpu=H100"])) == [("fail", "torch")]
    waived = root.judge(matrix + waiving("gpu-arch", "torch"), hosts=["gpu=H100"])
    assert verdicts(waived) == [("fail", "ops"), ("waived", "torch")]


def test_a_waiver_for_one_import_does_not_cover_another_that_fails_alike(root):
    root.package("shared", source="raise RuntimeError('broken')")
    for name in ("first", "second"):
        root.package(name, source="import shared")

    verdict = root.judge(
        'imports = ["first", "second"]\n' + waiving("python-import", "first"), tier="exec"
    )

    assert verdicts(verdict) == [("fail", "second"), ("waived", "first")]


def test_a_waived_library_of_a_framework_does_not_hide_what_an_extension_lacks(root):
    stacks.torch(root)
    root.at("torch/lib/libtorch_cuda.so").unlink()
    matrix = stacks.needing(root, {"libc10.so": [], UCX: []}, "ops", source="import torch")

    verdict = root.judge(matrix + waiving("library-missing", "libtorch_cuda.so"))

    verdict.has("waived", "library-missing", "libtorch_cuda.so")
    assert any(UCX in found.subjects for found in verdict.complaints if found.blocks())


@pytest.mark.parametrize(
    ("rule", "code", "gpu"),
    [("gpu-arch", fatbin("sm_80"), "H100"), ("gfx-target", bundle("gfx90a"), "MI300X")],
    ids=["nvidia", "amd"],
)
def test_gpu_code_is_waived_library_by_library(root, rule, code, gpu):
    root.library("ops/libfast.so.1", source=code)
    root.extension("ops/_c.abi3.so", code, needs={"libfast.so.1": []}, runpath="$ORIGIN")
    root.package("ops", source="from . import _c")

    def judge(*subjects):
        waivers = "".join(waiving(rule, subject) for subject in subjects)
        verdict = root.judge(f'imports = ["ops"]\n{waivers}', hosts=[f"gpu={gpu}"])
        return sorted(
            (found.outcome.value, found.subject)
            for found in verdict.complaints
            if found.rule == rule
        )

    assert judge("libfast") == [("fail", "ops"), ("waived", "libfast.so.1 in ops")]
    assert judge("libfast", "_c.abi3.so") == [
        ("waived", "_c.abi3.so in ops"),
        ("waived", "libfast.so.1 in ops"),
    ]
    assert judge("op*") == [("waived", "ops")]


@pytest.mark.parametrize(
    ("subjects", "outcome"),
    [
        (["libcuda"], "fail"),
        (["libcuda.so.1", "libnvidia-ml.so.535.104.05"], "waived"),
        (["driv*"], "waived"),
    ],
)
def test_a_baked_driver_is_waived_by_all_of_its_libraries(root, subjects, outcome):
    for stem in ("libcuda", "libnvidia-ml"):
        root.library(f"/usr/lib/{stem}.so.535.104.05", soname=f"{stem}.so.1")
        root.link(f"/usr/lib/{stem}.so.1", f"{stem}.so.535.104.05")

    verdict = root.judge("".join(waiving("driver-baked", subject) for subject in subjects))

    assert verdicts(verdict) == [(outcome, "driver")]


def test_two_mpis_are_waived_by_both_of_their_sonames(root):
    root.library(
        "/usr/lib/libmpi.so.40.30.4", ["MPI_Init", "ompi_mpi_comm_world"], text="Open MPI v4.1.4"
    )
    root.link("/usr/lib/libmpi.so.40", "libmpi.so.40.30.4")
    root.library("/usr/lib/libmpich.so.12", ["MPI_Init"], text="MPICH Version: 4.0.2")
    matrix = stacks.needing(root, {"libmpi.so.40": [], "libmpich.so.12": []}, "ops")
    matrix += waiving("mpi-mixed", "libmpi.so.40")

    assert verdicts(root.judge(matrix)) == [("fail", "import ops")]
    assert verdicts(root.judge(matrix + waiving("mpi-mixed", "libmpich"))) == [
        ("waived", "import ops")
    ]
