"""The verdicts on envcheck's own kernel, from made-up records."""

from dataclasses import replace

import pytest

from envcheck.core.facts import node
from envcheck.core.facts.kernels import Driver, Ending, Kernels
from envcheck.core.facts.target import Facts
from envcheck.core.subjects.kernels.data import (
    GPU_ERRORS,
    find_error_by_code,
    find_error_in_message,
)
from envcheck.core.subjects.kernels.run_probe import run_probe
from envcheck.matrix import Matrix
from envcheck.report.text import format_finding
from envcheck.rules.evaluation import evaluate
from tests.support.kernels import RULES, outcomes, survey_of


def test_a_probe_that_crashes_before_its_first_step_has_crashed(tmp_path):
    crashing = ["/bin/sh", "-c", "kill -SEGV $$"]
    ending, _ = run_probe(
        survey_of(tmp_path, timeout=60), crashing, "subjects.kernels.kernel_probe", {}, {}
    )
    facts = Facts(tier="gpu", kernels=Kernels((Driver(start=ending),)))

    (found,) = [found for found in evaluate(facts, Matrix()) if found.rule == "gpu-start"]
    assert (found.outcome.value, "SIGSEGV" in found.message, "LD_PRELOAD" in found.fix) == (
        "fail",
        True,
        True,
    )


def judged(start, matrix=None, asked="gpu", tier="gpu"):
    facts = Facts(
        tier=tier, kernels=Kernels((Driver("cuda", "/lib/libcuda.so.1", start),) * (tier == "gpu"))
    )
    return [
        found
        for found in evaluate(facts, matrix or Matrix(), asked_tier=asked)
        if found.rule in RULES
    ]


@pytest.mark.parametrize("code", [34, 35, 36, 802, 803, 804, 999])
def test_an_error_at_the_start_has_its_cause_and_fix(code):
    (found,) = judged(Ending("error", "cuInit", code))
    assert (found.rule, found.blocks(), found.fix) == (
        "gpu-start",
        True,
        find_error_by_code("cuda", code).fix,
    )
    assert find_error_by_code("cuda", code).cause in found.message


def test_a_fabric_that_is_not_ready_is_reported_once():
    late = node.Driver("cuda", state="answered", gpus=(node.Gpu(0, seen=1, fabric="not started"),))
    kernels = Kernels((Driver("cuda", "/lib/libcuda.so.1", Ending("error", "cuInit", 802)),))
    findings = evaluate(
        Facts(tier="gpu", kernels=kernels, node=node.Node(drivers=(late,))), Matrix()
    )
    assert [found.rule for found in findings if found.blocks()] == ["nvlink"]


def test_a_missing_gpu_fails_only_where_one_was_asked_for():
    none, cuda = Ending("error", "cuInit", 100), Matrix(accelerator="cuda")
    assert outcomes(judged(none, asked=None)) == {"gpu-missing gpu": "skip"}
    assert outcomes(judged(none, cuda, asked=None)) == {"gpu-missing gpu": "warn"}
    assert outcomes(judged(none, replace(cuda, gpus=8), asked=None)) == {"gpu-missing gpu": "fail"}
    assert "no libamdhip64.so" in format_finding(*judged(none, Matrix(accelerator="rocm")))


def test_what_could_not_be_tried_is_no_pass():
    for (found,) in (
        judged(Ending("unable", detail="No module named '_ctypes'")),
        judged(Ending(), tier="exec"),
    ):
        assert (found.outcome.value, found.blocks()) == ("unknown", True)


def test_each_error_is_told_by_its_own_words_and_the_first_counts():
    for error in GPU_ERRORS:
        assert {
            find_error_in_message(error.stack, f"failed: {words}.")
            for words in (*error.names, error.text)
            if words
        } == {error}
    assert (
        find_error_in_message(
            "cuda", "Error 802: system not yet initialized\nNo CUDA GPUs are available"
        ).code
        == 802
    )
    assert find_error_in_message("cuda", "Unable to load cuPTI. Is it installed?") is None
