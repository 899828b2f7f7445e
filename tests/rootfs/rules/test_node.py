"""The node's rules under `validate`, in the cases that need root or a real tool."""

from envcheck.core.health import drivers
from envcheck.core.health.probing import Timeouts
from tests.support import doubles
from tests.support.doubles import management
from tests.support.nodes import KFD
from tests.support.nodes import host as host


def test_amd_smi_lists_the_hosts_gpus_and_kfd_says_which_are_the_jobs(host, tmp_path):
    management.amd_smi(tmp_path / "rocm")
    env = {"ROCM_PATH": str(tmp_path / "rocm"), "DOUBLE_GPUS": "3", "DOUBLE_AMDSMI_ECC": "0,0,5"}

    def node(number, bus, function=0):
        stated = (
            f"drm_render_minor {127 + number}\nlocation_id {bus << 8 | function}\n"
            f"unique_id {number}\n"
        )
        host.write(f"{KFD}/{number}/properties", f"gfx_target_version 90402\n{stated}")

    def ask(**chosen):
        driver = drivers.ask_amd({**env, **chosen}, "/", Timeouts.after(60), (), str(host.folder))
        return driver, [(gpu.index, gpu.ecc) for gpu in driver.gpus if gpu.seen]

    for number, bus in ((1, 3), (2, 1), (3, 2)):
        node(number, bus)
    driver, seen = ask()
    assert (driver.state, seen, "does not have /dev/kfd" in driver.detail) == ("absent", [], True)
    for path in ("/dev/kfd", "/dev/dri/renderD128", "/dev/dri/renderD129"):
        host.write(path)
    assert ask()[1] == [(2, 5), (0, 0)]
    assert (
        ask(ROCR_VISIBLE_DEVICES="1")[1]
        == ask(ROCR_VISIBLE_DEVICES="GPU-0000000000000002")[1]
        == [(0, 0)]
    )
    node(2, 3, 1)  # a second partition of the first
    assert [(gpu.model, gpu.bus) for gpu in ask()[0].gpus] == [
        ("gfx942", "0000:03:00.0"),
        ("gfx942", "0000:03:00.1"),
    ]


def test_an_image_gets_no_launch_verdict_and_libcuda_counts_without_nvml(root):
    doubles.libcuda(root.at("/driver"))
    root.env = {"LD_LIBRARY_PATH": "/driver", "DOUBLE_GPUS": "2"}
    waiver = '[[waive]]\nrule = "driver-baked"\nreason = "a double"'
    verdict = root.judge(f"gpus = 2\n{waiver}", tier="gpu")
    verdict.has("pass", "gpu-count", "gpus")
    assert (verdict.facts.node.limits, verdict.report.exit_status) == (None, 0)
