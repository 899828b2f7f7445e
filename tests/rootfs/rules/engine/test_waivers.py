from dataclasses import replace
from datetime import date

import pytest

from envcheck.core.findings import Finding, Outcome
from envcheck.matrix import Waiver
from envcheck.rules.engine.waivers import apply_waivers
from tests.support import stacks
from tests.support.device import bundle, fatbin
from tests.support.roots import Root

TODAY = date(2027, 3, 1)
FAULT = Finding(
    "library-missing", "libx[1].so", Outcome.FAIL, "It is missing.", declared=True, target="a"
)
WAIVER = Waiver("library-missing", "not used")


def outcomes(findings, *waivers):
    return [(found.rule, found.outcome) for found in apply_waivers(findings, waivers, TODAY)]


@pytest.mark.parametrize("outcome", [Outcome.FAIL, Outcome.WARN, Outcome.UNKNOWN])
@pytest.mark.parametrize("subject", [None, "libx[1].so", "libx*"])
def test_a_waived_finding_keeps_its_message_and_gains_the_reason(outcome, subject):
    (found,) = apply_waivers(
        [replace(FAULT, outcome=outcome)], [replace(WAIVER, subject=subject)], TODAY
    )
    note = " Waived: not used."
    assert found == replace(
        FAULT, outcome=Outcome.WAIVED, message=f"It is missing.{note}", waiver_note=note
    )
    assert not found.blocks(strict=True)


@pytest.mark.parametrize("outcome", [Outcome.PASS, Outcome.SKIP])
def test_a_waiver_of_what_does_not_fail_is_unused(outcome):
    expected = [("library-missing", outcome), ("waiver-unused", "warn")]
    assert outcomes([replace(FAULT, outcome=outcome)], WAIVER) == expected


@pytest.mark.parametrize(
    "waiver", [replace(WAIVER, subject="libx"), replace(WAIVER, rule="import-fails")]
)
def test_another_subject_or_rule_is_not_waived(waiver):
    assert outcomes([FAULT], waiver) == [("library-missing", "fail"), ("waiver-unused", "warn")]


def test_an_unused_waiver_lists_the_subjects_that_it_missed():
    assert (
        FAULT.subject
        in apply_waivers([FAULT], [replace(WAIVER, subject="libx")], TODAY)[1].evidence[-1]
    )


def test_a_waiver_holds_on_its_last_day_and_fails_after_it():
    expired = replace(WAIVER, until=date(2027, 2, 28))
    assert outcomes([FAULT], replace(WAIVER, until=TODAY)) == [("library-missing", "waived")]
    assert outcomes([FAULT], expired) == [("library-missing", "fail"), ("waiver-expired", "fail")]
    assert outcomes([], expired) == [("waiver-expired", "fail")]


def test_an_expiry_cannot_be_waived():
    waivers = replace(WAIVER, until=date(2020, 1, 1)), Waiver("waiver-expired", "later")
    assert outcomes([], *waivers) == [("waiver-expired", "fail"), ("waiver-unused", "warn")]


def test_use_on_one_target_is_enough_and_overlapping_waivers_are_both_used():
    findings = [replace(FAULT, outcome=Outcome.PASS, target="b"), FAULT]
    expected = [("library-missing", "pass"), ("library-missing", "waived")]
    assert outcomes(findings, WAIVER, replace(WAIVER, subject="lib*")) == expected


def test_findings_about_waivers_have_distinct_names():
    findings = apply_waivers([], [WAIVER, replace(WAIVER, reason="again")], TODAY)
    assert [found.subject for found in findings] == ["library-missing", "library-missing (2)"]


CUDNN, NCCL, UCX = "libcudnn.so.9", "libnccl.so.2", "libucp.so.0"
GROUP = replace(FAULT, subject=f"{CUDNN}, {NCCL}", subjects=(CUDNN, NCCL))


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


def test_a_glob_does_not_reach_from_one_library_into_the_next():
    waiver = replace(WAIVER, subject="libcudnn*.so.2")
    assert outcomes([GROUP], waiver) == [("library-missing", "fail"), ("waiver-unused", "warn")]


def test_a_finding_that_cannot_be_split_says_what_is_not_waived():
    first, second = Waiver(GROUP.rule, "one", CUDNN), Waiver(GROUP.rule, "two", NCCL)

    (partly,) = apply_waivers([GROUP], [first], TODAY)
    (wholly,) = apply_waivers([GROUP], [first, second], TODAY)

    assert (partly.outcome, wholly.outcome) == (Outcome.FAIL, Outcome.WAIVED)
    assert partly.message.endswith(f"A waiver covers {CUDNN}, and none covers {NCCL}.")
    assert wholly.message.endswith("Waived: one; and: two.")


@pytest.mark.parametrize(
    ("subject", "subjects", "named", "outcome"),
    [
        ("cudnn for torch", ("cudnn",), "cudnn", "waived"),
        ("cudnn for torch", ("cudnn",), "cudnn for t*", "waived"),
        ("cudnn for torch", ("cudnn",), "cudnn for jax", "fail"),
        ("/opt/lib/libjemalloc.so.2", (), "libjemalloc.so.2", "waived"),
        ("libgomp-a34b3233.so.1", (), "libgomp", "waived"),
        ("libcudnn_ops.so.9", (), "libcudnn", "fail"),
        ("libcuda.so.1", (), "libcuda.so", "fail"),
        (CUDNN, (), "libcudnn.so.8", "fail"),
    ],
)
def test_a_subject_is_matched_by_its_plain_name(subject, subjects, named, outcome):
    found = replace(FAULT, subject=subject, subjects=subjects)
    assert outcomes([found], replace(WAIVER, subject=named))[0] == ("library-missing", outcome)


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


def test_a_plugins_list_of_libraries_is_waived_name_by_name():
    found = replace(FAULT, subject="liba.so.1, libb.so.2", subjects=("liba.so.1, libb.so.2",))
    first, second = replace(WAIVER, subject="liba*"), replace(WAIVER, subject="libb")

    assert outcomes([found], first) == [("library-missing", "fail")]
    assert outcomes([found], first, second) == [("library-missing", "waived")]
