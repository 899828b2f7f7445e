"""Faults of GPUs beside their healthy twins.

The check runs in this process, and its probes over the doubles.
"""

import pytest

from envcheck.core.health import command, machine
from envcheck.core.health.probing import Timeouts
from envcheck.core.health.records import Expected, Node, Port
from tests.support import doubles
from tests.support.doubles import management
from tests.support.files import Files
from tests.support.health import container as container

H100, A100_SXM, A100_CARD = 0, 1, 2
REGISTERED = {"NVML_FABRIC": 3, "NVML_LINKS": 18}
# From nvml.h. In the mask, each condition takes two bits, with 1 for true and 2 for false.
SOUND_MASK, DEGRADED_BANDWIDTH, ROUTE_UNHEALTHY, NO_PARTITION = 0x1AA, 0x1A9, 0x19A, 0x4AA


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    directory = tmp_path_factory.mktemp("driver")
    management.nvml(directory)
    doubles.libcuda(directory)
    return directory


@pytest.fixture
def check(libraries, monkeypatch):
    """Returns the line of `health` for two GPUs.

    A setting of a double is given without its DOUBLE_.
    """

    def run(*, node=None, expected=None, with_kernel=False, timeouts=None, **settings):
        with monkeypatch.context() as patch:
            patch.setattr(machine, "read_machine", lambda: node or Node(live=True))
            for name, value in {"LD_LIBRARY_PATH": libraries, "GPUS": 2, **settings}.items():
                is_variable = name.startswith(("LD_", "CUDA_", "NCCL_"))
                patch.setenv(name if is_variable else f"DOUBLE_{name}", str(value))
            healthy, line = command._check_node(
                expected or Expected(), with_kernel, timeouts or Timeouts.after(60)
            )
        return f"healthy: {line}" if healthy else f"unhealthy: {line}"

    return run


@pytest.mark.parametrize(
    ("settings", "rule", "words"),
    [
        ({"NVML_LINKS": "12,0", "NVML_MODEL": A100_SXM}, "nvlink", "GPU 1 has 0 of 12"),
        ({"NVML_LINKS": "-1,18"}, "nvlink", "GPU 0 has 0 of 18"),
        ({**REGISTERED, "NVML_LINKS": "18,0"}, "nvlink", "GPU 1 has 0 of 18"),
        (
            {"NVML_LINKS": 0, "NVML_MODEL": A100_SXM, "FAULT": "cuInit:802"},
            "nvlink",
            "nvidia-fabricmanager",
        ),
        ({**REGISTERED, "NVML_FABRIC_STATUS": "0,3"}, "nvlink", "left GPU 1 out"),
        (
            {**REGISTERED, "NVML_FABRIC_STATUS": "0,3", "CUDA_VISIBLE_DEVICES": 1},
            "nvlink",
            "left GPU 1 out",
        ),
        ({**REGISTERED, "NVML_FABRIC_SUMMARY": "1,2"}, "nvlink", "GPU 1 as unhealthy"),
        (
            {**REGISTERED, "NVML_FABRIC_VERSION": 2, "NVML_FABRIC_MASK": ROUTE_UNHEALTHY},
            "nvlink",
            "as unhealthy",
        ),
        (
            {**REGISTERED, "NVML_FABRIC_VERSION": 2, "NVML_FABRIC_MASK": NO_PARTITION},
            "nvlink",
            "as unhealthy",
        ),
        (
            {"NVML_RECOVERY": "0,1"},
            "gpu-state",
            "GPU 1 has had a fault, and the driver asks for a reset",
        ),
        ({"NVML_RECOVERY": "2,0"}, "gpu-state", "Drain the node and reboot it"),
        ({"NVML_RECOVERY": "0,9"}, "gpu-state", "recovery action 9"),
        ({"CUDA_VISIBLE_DEVICES": "0,0"}, "gpu-missing", "List each of the job's GPUs once"),
        ({"NVML_FAULT": "nvmlSystemGetDriverVersion:999"}, "gpu-driver", "error 999"),
        ({"NVML_FAULT": "nvmlInit:exitcrash"}, "gpu-driver", "exit crashes with SIGSEGV"),
        (
            {"FAULT": "cuInit:exitcrash", "with_kernel": True},
            "gpu-start",
            "exit crashes with SIGSEGV",
        ),
    ],
)
def test_a_fault_is_unhealthy(check, settings, rule, words):
    line = check(**settings)
    assert line.startswith(f"unhealthy: {rule}: ")
    assert words in line
    assert " Also " not in line


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (
            {"NVML_LINKS": 0, "NVML_MODEL": A100_SXM},
            "(warning) nvlink: No NVLink of GPU 0, GPU 1 is active",
        ),
        ({"NVML_LINKS": "18,0", "CUDA_VISIBLE_DEVICES": 1}, "(warning) nvlink: NVLinks are down"),
        (
            {**REGISTERED, "NVML_FABRIC_SUMMARY": "3,1"},
            "(warning) nvlink: The NVSwitch fabric of GPU 0 has limited",
        ),
        (
            {**REGISTERED, "NVML_FABRIC_VERSION": 2, "NVML_FABRIC_MASK": DEGRADED_BANDWIDTH},
            "limited capacity",
        ),
        ({"NVML_RETIRING": "0,1"}, "(warning) gpu-state: GPU 1 has a faulty memory page"),
        ({"NVML_RECOVERY": "5,0"}, "(warning) gpu-state: GPU 0 has had a fault"),
    ],
)
def test_a_lesser_fault_warns(check, settings, words):
    line = check(**settings)
    assert line.startswith("healthy: ")
    assert words in line


@pytest.mark.parametrize(
    "settings",
    [
        {"GPUS": 3, "NVML_LINKS": "12,12,0", "NVML_MODEL": A100_CARD},
        {"GPUS": 1, "NVML_FABRIC": 3, "NVML_LINKS": 0},
        {"NVML_LINKS": "12,0", "NVML_MODEL": A100_SXM, "NVML_MIG": "-1,2"},
        {"NVML_LINKS": 12, "NVML_MODEL": A100_SXM, "FAULT": "cuInit:crash"},
        {**REGISTERED, "NVML_FABRIC_SUMMARY": 1, "NVML_RETIRING": 0},
        {
            **REGISTERED,
            "NVML_FABRIC_VERSION": 2,
            "NVML_FABRIC_MASK": SOUND_MASK,
            "NVML_RECOVERY": -1,
        },
        {
            **REGISTERED,
            "NVML_FABRIC_STATUS": "0,3",
            "NVML_RECOVERY": "0,1",
            "CUDA_VISIBLE_DEVICES": 0,
        },
    ],
)
def test_a_twin_is_plainly_healthy(check, settings):
    line = check(**settings)
    assert line.startswith("healthy: ")
    assert "(" not in line


def test_jetpack_gives_no_driver_version(check):
    line = check(GPUS=1, NVML_FAULT="nvmlSystemGetDriverVersion:3", NVML_CUDA=12020)
    assert line == "healthy: 1 x NVIDIA H100 80GB HBM3, CUDA 12.2."


def test_among_mixed_models_a_number_means_the_gpu_that_cuda_gives_it(check):
    mixed = {
        "NVML_MODEL": f"{A100_CARD},{H100}",
        "NVML_ECC": "4,0",
        "CUDA_VISIBLE_DEVICES": 0,
        "FIRST_BUS": 2,
    }
    assert check(**mixed).startswith("healthy: 1 x NVIDIA H100")
    assert check(**mixed, CUDA_DEVICE_ORDER="PCI_BUS_ID").startswith("unhealthy: gpu-state: GPU 0")


def test_a_start_has_more_time_than_another_call(check):
    def timeouts():
        return Timeouts.after(60)._replace(call=1.0)

    assert check(NVML_FAULT="nvmlInit:sleep1.2", timeouts=timeouts()).startswith("healthy: 2 x")
    assert "nvmlDeviceGetUUID hangs" in check(
        NVML_FAULT="nvmlDeviceGetUUID:sleep30", timeouts=timeouts()
    )


def test_a_start_that_is_cut_short_is_no_hang_and_no_pass(check):
    line = check(NVML_FAULT="nvmlInit:sleep30", timeouts=Timeouts.after(2.5))
    assert line.startswith("unhealthy: gpu-driver: NVIDIA's driver has not answered yet: nvmlInit")
    assert "nvidia-persistenced" in line
    assert "hang" not in line
    assert "reboot" not in line


def test_a_probe_that_crashes_at_its_start_is_a_fault(check, tmp_path):
    files = Files(tmp_path, "/")
    files.library(
        "/libbad.so",
        source="__attribute__((constructor)) static void fail(void) { __builtin_trap(); }",
    )
    line = check(LD_PRELOAD=files.at("/libbad.so"))
    assert line.startswith("unhealthy: gpu-driver: ")
    assert "the probe's start crashes" in line
    assert "LD_PRELOAD" in line


def test_cuda_needs_the_device_of_uvm(check, container):
    without_uvm = machine.read_machine(str(container.folder))
    assert check(node=without_uvm).startswith(
        "unhealthy: device-access: There is no /dev/nvidia-uvm"
    )
    assert check(node=without_uvm, NVML_FAULT="nvmlSystemGetCudaDriverVersion:12").startswith(
        "healthy"
    )

    container.write("/dev/nvidia-uvm")
    assert check(node=machine.read_machine(str(container.folder))).startswith("healthy")


def test_the_adapters_may_be_chosen_in_nccl_conf(check, tmp_path):
    ports = (Port("mlx5_0", 1, "infiniband", "ACTIVE"), Port("mlx5_1", 1, "infiniband", "DOWN"))
    node = Node(live=True, ports=ports, devices={"/dev/infiniband/uverbs0": ""})
    (tmp_path / "nccl.conf").write_text("# adapters\nNCCL_IB_HCA=mlx5_0,mlx5_1\n")
    settings = {
        "node": node,
        "expected": Expected(fabric="infiniband"),
        "NCCL_CONF_FILE": tmp_path / "nccl.conf",
    }

    assert check(**settings).startswith(
        "unhealthy: fabric-ports: NCCL_IB_HCA names ports that are not active"
    )
    assert check(**settings, NCCL_IB_HCA="mlx5_0").startswith("healthy")
