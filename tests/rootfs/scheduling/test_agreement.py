"""`envcheck needs` agrees with `validate` on every GPU and driver."""

import random
from dataclasses import replace

import pytest

from envcheck.core.facts.device import Code
from envcheck.core.version import version_numbers
from envcheck.matrix import Matrix
from envcheck.matrix.hosts import with_hosts
from envcheck.run import pipeline
from envcheck.run.options import Options
from envcheck.scheduling.needs.affinity import match_any_cluster
from envcheck.scheduling.needs.document import describe_needs
from envcheck.scheduling.needs.node_terms import render_affinity
from envcheck.scheduling.needs.search import Search
from envcheck.scheduling.runtime import FleetRuntime
from tests.support import schedulers
from tests.support.schedulers import (
    discovered,
    matches,
    node,
    read_terms,
)

PRODUCTS = {
    "Tesla-V100-SXM2-32GB": "7.0",
    "Tesla-T4": "7.5",
    "NVIDIA-A100-SXM4-80GB": "8.0",
    "NVIDIA-A10": "8.6",
    "NVIDIA-RTX-A6000": "8.6",
    "NVIDIA-GeForce-RTX-3090": "8.6",
    "NVIDIA-L40S-SHARED": "8.9",
    "NVIDIA-H100-80GB-HBM3": "9.0",
    "NVIDIA-B200": "10.0",
    "NVIDIA-GeForce-RTX-5090": "12.0",
}
DRIVERS = (
    *(
        "470.82.01",
        "525.60.11",
        "525.60.13",
        "525.105.17",
        "535.104.05",
        "535.104.06",
        "535.230.02",
    ),
    *("545.23.08", "550.54.15", "550.90.07", "565.57.01", "570.26", "575.57.08", "580.65.06"),
    *("580.95.05", "590.44.01", "640.10", None),
)
REQUIREMENTS = (
    "",
    "cuda>=12.8 brand=tesla,driver>=535,driver<536 brand=nvidia,driver>=550,driver<551",
    "driver>535.104.05,arch>=8.0",
    "driver<550.90.07 driver=580.65.06",
)


@pytest.fixture(scope="module")
def targets(roots):
    return {
        build: pipeline.inspect(str(path), Options(), Matrix(), lambda step: None)
        for build, path in roots.items()
    }


def vary(target, choices):
    """Return the target with other device code, and with another requirement of the hook."""
    cubins = choices.sample(["sm_70", "sm_75", "sm_80", "sm_86", "sm_90a", "sm_100"], 3)
    code = [Code("cubin", cubin) for cubin in cubins]
    if choices.random() < 0.6:
        code.append(Code("ptx", "sm_80", choices.choice(["8.0", "8.4", "8.7"])))

    device = target.facts.device
    libraries = tuple(replace(library, code=tuple(code)) for library in device.libraries)
    env = {**target.facts.env, "NVIDIA_REQUIRE_CUDA": choices.choice(REQUIREMENTS)}
    facts = replace(target.facts, device=replace(device, libraries=libraries), env=env)
    return replace(target, facts=facts)


def is_in_combinations(data, model, driver):
    return any(
        version_numbers(drivers["lowest"] or "0")
        <= version_numbers(driver)
        < version_numbers(drivers["below"] or "9999")
        for combination in data["combinations"]
        if model in combination["gpus"]
        for drivers in combination["drivers"]
    )


@pytest.mark.parametrize(
    "seed",
    [*range(2), *(pytest.param(seed, marks=pytest.mark.integration) for seed in range(2, 30))],
)
def test_needs_and_validate_agree(targets, seed):
    choices = random.Random(seed)
    build = (schedulers.cuda_12, schedulers.cuda_13_with_compat)[seed % 2]
    target = vary(targets[build], choices)
    options = Options(strict=seed % 5 == 4)
    runtime = FleetRuntime(choices.choice(["docker", "docker", "cdi", None]))

    found = Search(options, Matrix(), runtime, lambda step: None).find_needs("", target)
    data = describe_needs(found, [], runs=found.runs, findings=[])
    terms = read_terms(render_affinity(match_any_cluster(found), [])) or []

    for product in PRODUCTS:
        for driver in choices.sample(DRIVERS, 10):
            spec = f"{product},cpu=amd64,{driver or ''}"
            (host,) = with_hosts(Matrix(), [spec]).hosts.values()
            matrix = Matrix(hosts={spec: runtime.fill_in(host)})
            passes = pipeline.judge(target, options, matrix).verdict == "pass"

            labels = discovered(product, PRODUCTS[product], driver, new=choices.random() < 0.5)
            assert matches(terms, node("n", labels)) == passes, spec
            if driver:
                assert is_in_combinations(data, host.gpu.model, driver) == passes, spec
            if driver and passes:
                assert host.gpu.arch in data["gpus"]
                assert version_numbers(data["driver"]) <= version_numbers(driver)


def test_the_summary_in_a_report_has_the_same_drivers(targets):
    report = pipeline.judge(targets[schedulers.cuda_13_with_compat], Options(), Matrix())
    (summary,) = [finding for finding in report.findings if finding.rule == "host-needs"]

    assert "535, 550, 560, 565, 570, 580 or later" in summary.evidence[0]
