"""No check of real hardware passes on the stand-in."""

import pytest

from envcheck.core.health.kernel import run_kernel
from envcheck.core.health.probing import Timeouts
from envcheck.core.stand_in.session import open_stand_in
from tests.support.health import bundle, one_line
from tests.support.kernels import HOST_DRIVER, outcomes
from tests.support.stand_in import H100
from tests.support.stand_in_build import BUILT

REASON = "is envcheck's stand-in, which only pretends to have a GPU"
SONAMES = {"driver": "libcuda.so.1", "nvml": "libnvidia-ml.so.1"}


@pytest.fixture
def preloading_env():
    with open_stand_in(H100, {}) as env:
        yield env


@pytest.fixture
def gpu_variables(preloading_env):
    return {name: value for name, value in preloading_env.items() if name != "LD_PRELOAD"}


def install(directory, stems):
    directory.mkdir(parents=True)
    for stem in stems:
        (directory / SONAMES[stem]).write_bytes((BUILT / f"{stem}-x86_64.bin").read_bytes())


@pytest.mark.parametrize("options", [[], ["--kernel"]])
def test_health_refuses_it_when_it_is_preloaded(tmp_path, preloading_env, options):
    line = one_line(bundle(tmp_path), "health", *options, **preloading_env)

    assert line.startswith("unhealthy")
    assert REASON in line


@pytest.mark.parametrize("stems", [["driver", "nvml"], ["driver"], ["nvml"]])
def test_health_refuses_a_copy_on_the_search_path(tmp_path, gpu_variables, stems):
    install(tmp_path / "lib", stems)

    line = one_line(bundle(tmp_path), "health", LD_LIBRARY_PATH=tmp_path / "lib", **gpu_variables)

    assert line.startswith("unhealthy")
    assert REASON in line


def test_the_test_kernel_refuses_it_by_itself(tmp_path, preloading_env, monkeypatch):
    for name, value in preloading_env.items():
        monkeypatch.setenv(name, value)

    (finding,) = run_kernel("cuda", (), str(tmp_path), Timeouts.after(60))

    assert (finding.rule, finding.outcome.value) == ("gpu-start", "fail")
    assert REASON in finding.message


@pytest.mark.parametrize("variable", ["LD_PRELOAD", "LD_LIBRARY_PATH"])
def test_tier_gpu_refuses_it(root, gpu_variables, variable):
    install(root.at("/opt/driver"), SONAMES)
    values = {
        "LD_PRELOAD": "/opt/driver/libcuda.so.1:/opt/driver/libnvidia-ml.so.1",
        "LD_LIBRARY_PATH": "/opt/driver",
    }
    root.env.update(gpu_variables, **{variable: values[variable]})

    verdict = root.judge(HOST_DRIVER, "gpu")

    verdict.has("skip", "gpu-driver", "cuda", REASON, "LD_PRELOAD")
    verdict.has("fail", "gpu-start", "cuda", REASON)
    assert "pass" not in outcomes(verdict.report.findings).values()
    assert [driver.gpus for driver in verdict.facts.node.drivers] == [(), ()]
