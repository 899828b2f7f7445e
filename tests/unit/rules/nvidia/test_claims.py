"""The CUDA that an image states, and the driver floor that its job sets."""

from dataclasses import replace

import pytest

from envcheck.core.facts.components import Component, Installation
from envcheck.core.facts.loading import Copy, EntryPoint, Library, Problem
from envcheck.core.facts.target import Facts, System
from envcheck.model.nvidia.sonames import cuda_of_library
from tests.support.rules import assert_complains, assert_quiet, findings_of, matrix_of

# As in nvidia/cuda:12.4.1-runtime-ubuntu22.04, with fewer alternatives
CUDA_12_IMAGE = {
    "CUDA_VERSION": "12.4.1",
    "NVIDIA_REQUIRE_CUDA": "cuda>=12.4 brand=tesla,driver>=470,driver<471",
}
OLD_HOST = 'imports = ["trainer"]\nhosts.old = { driver = "535.104.05" }\n'


def image_loading(env, **cuda_by_framework):
    entries = []
    runtimes = []
    for framework, version in cuda_by_framework.items():
        entries.append(EntryPoint(framework, "import", "core", package=framework))
        path = f"/{framework}/libcudart.so.{version}"
        runtimes.append(Installation(path, version, loaded_by=(f"import {framework}",)))

    return Facts(
        system=System(kind="image"),
        env=env,
        entry_points=tuple(entries),
        components={"cuda": Component(tuple(runtimes))},
    )


def judge_claims(facts, matrix=""):
    return findings_of(["cuda-claim"], facts, matrix_of(matrix))


def test_a_newer_framework_raises_the_floor():
    findings = judge_claims(image_loading(CUDA_12_IMAGE, torch="13.0.96"))

    warning = assert_complains("cuda-claim", findings)
    assert len(findings) == 1
    assert warning.outcome.value == "warn"
    assert "CUDA_VERSION and NVIDIA_REQUIRE_CUDA state CUDA 12.4" in warning.message
    assert "needs driver 580 or later, not 525.60.13" in warning.message
    assert "error 35" in warning.message


@pytest.mark.parametrize(
    ("more", "effect"),
    [({}, "hook refuses hosts"), ({"NVIDIA_DISABLE_REQUIRE": "1"}, "runs on older drivers")],
)
def test_an_older_framework_needs_less_than_is_stated(more, effect):
    facts = image_loading({**CUDA_12_IMAGE, **more}, torch="11.8.89")

    warning = assert_complains("cuda-claim", judge_claims(facts))
    assert "needs driver 450.80.02 or later, not 525.60.13" in warning.message
    assert effect in warning.message


@pytest.mark.parametrize(
    ("env", "variable"),
    [
        ({"CUDA_VERSION": "12.8.0.038"}, "CUDA_VERSION"),
        ({"CUDA_VERSION": "99"}, "CUDA_VERSION"),
        ({"NVIDIA_REQUIRE_CUDA": "brand=tesla,cuda>=12.4"}, "NVIDIA_REQUIRE_CUDA"),
        ({**CUDA_12_IMAGE, "CUDA_VERSION": "13.0.1"}, "NVIDIA_REQUIRE_CUDA"),
        ({**CUDA_12_IMAGE, "NVIDIA_REQUIRE_CUDA": "cuda>=13.0"}, "CUDA_VERSION"),
    ],
)
def test_either_variable_is_a_claim(env, variable):
    findings = judge_claims(image_loading(env, torch="13.0.96"))
    assert assert_complains("cuda-claim", findings).subject == variable


@pytest.mark.parametrize(
    "env",
    [
        {},
        CUDA_12_IMAGE,
        {"CUDA_VERSION": "12.8.0.038", "NVIDIA_REQUIRE_CUDA": "cuda>=9.0"},  # NGC
        {"CUDA_VERSION": "130"},
        {"CUDA_VERSION": "cu118", "NVIDIA_REQUIRE_CUDA": "driver>=535"},
        {"CUDA_VERSION": "9" * 5000, "NVIDIA_REQUIRE_CUDA": "cuda>="},
    ],
)
def test_the_same_major_or_no_claim(env):
    assert_quiet("cuda-claim", judge_claims(image_loading(env, torch="12.8.90")))


def test_the_newest_of_two_frameworks_counts():
    assert_quiet("cuda-claim", judge_claims(image_loading(CUDA_12_IMAGE, torch="11.8", jax="12.9")))

    facts = image_loading(CUDA_12_IMAGE, torch="12.8", jax="13.0")
    assert "import jax" in assert_complains("cuda-claim", judge_claims(facts)).message


def test_nodes_and_cpu_jobs_claim_nothing():
    facts = image_loading(CUDA_12_IMAGE, torch="13.0.96")

    assert_quiet("cuda-claim", judge_claims(replace(facts, system=System(kind="node"))))
    assert_quiet("cuda-claim", judge_claims(facts, 'accelerator = "none"'))


@pytest.mark.parametrize(
    ("name", "cuda"),
    [
        ("libcudart.so.13", "13"),
        ("libcudart.so.11.0", "11"),
        ("libcudart.so.10.2", "10.2"),
        ("/site/a.libs/libcublasLt-0123abcd.so.12.4.5.8", "12"),
        ("libnvrtc.so.11.2", "11"),
        ("libcufft.so.12", "13"),
        ("libcusparse.so.12", "12"),
        ("libcusolver.so.11", "11"),
        ("libcufft.so.10", ""),
        ("libcurand.so.10", ""),
        ("libnvinfer.so.11", ""),
        ("libcudart.so", ""),
    ],
)
def test_the_cuda_in_a_name(name, cuda):
    assert cuda_of_library(name) == cuda


def judge_floor(*missing, lazy=False, loads=(), **fields):
    """Judge a package beside a PyTorch for CUDA 12, on a host that has no driver for CUDA 13."""
    problems = [Problem("missing", "/site/trainer/ops.so", name, lazy=lazy) for name in missing]
    entry = EntryPoint(
        name="trainer",
        kind="import",
        origin="declared",
        package="trainer",
        problems=tuple(problems),
        libraries=tuple(Library(name, Copy(f"/lib/{name}", "cache")) for name in loads),
    )

    facts = image_loading({}, torch="12.4.127")
    facts = replace(facts, entry_points=(*facts.entry_points, replace(entry, **fields)))
    return findings_of(["driver-version"], facts, matrix_of(OLD_HOST))


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("library", ["libcudart.so.13", "libcublas.so.13", "libcufft.so.12"])
def test_a_lacking_library_sets_the_floor(library, lazy):
    failure = assert_complains("driver-version", judge_floor(library, lazy=lazy))

    assert failure.outcome.value == "fail"
    assert f"needs {library} of CUDA 13, which needs driver 580" in failure.message


def test_a_loaded_library_sets_the_floor_without_a_runtime():
    assert_complains("driver-version", judge_floor(loads=["libnvrtc.so.13"]))
    assert_quiet("driver-version", judge_floor(loads=["libnvrtc.so.12"]))


def test_what_the_job_can_do_without_leaves_the_floor():
    extension = {"kind": "extension", "origin": "discovered", "name": "ops.so"}
    assert_complains("driver-version", judge_floor("libcudart.so.13", **extension))

    for findings in (
        judge_floor("libcudart.so.12"),
        judge_floor("libcudart.so.13", **extension, package="unused"),
        judge_floor("libcudart.so.13", **extension, variants=("ops_cu12.so",)),
        judge_floor("libnvrtc.so.13", "libnvrtc.so.12", lazy=True),
        judge_floor("libnvrtc.so.13", lazy=True, loads=["libnvrtc.so.12"]),
    ):
        assert_quiet("driver-version", findings)
