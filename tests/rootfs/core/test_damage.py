"""A damaged file costs the findings about that file, and never the run."""

from unittest.mock import ANY

import pytest

from tests.support import damage
from tests.support.roots import SITES, Root

SITE = SITES["bookworm"]
ENVIRONMENT = "/.singularity.d/env/90-environment.sh"
UNREAD = ("unknown", "not-inspected", "files")


@pytest.fixture(scope="module")
def furnished(tmp_path_factory):
    root = Root(tmp_path_factory.mktemp("damage"))
    damage.furnish(root)
    assert not root.judge(damage.MATRIX).complaints
    return root


@pytest.mark.parametrize(
    ("path", "how", "cost"),
    [
        ("/etc/ld.so.cache", "garbage", ("warn", "ld-cache-stale", "/etc/ld.so.cache")),
        ("/etc/ld.so.preload", "garbage", ("warn", "library-preload", "/etc/ld.so.preload")),
        ("/usr/lib/os-release", "a terabyte", UNREAD),
        ("/usr/bin/python3.11", "cut short", ("fail", "library-damaged", "python3")),
        ("/usr/lib/python3.11/site.py", "garbage", None),
        (f"{SITE}/torch-2.6.0.dist-info/RECORD", "long numbers", ("warn", "library-missing", ANY)),
        (f"{SITE}/torch-2.6.0.dist-info/METADATA", "a FIFO", None),
        (f"{SITE}/nvidia/nccl/include/nccl.h", "long numbers", None),
        (
            f"{SITE}/nvidia/nccl/lib/libnccl.so.2",
            "a link loop",
            ("fail", "link-dangling", "libnccl.so.2"),
        ),
        (f"{SITE}/torch/_C.abi3.so", "a FIFO", ("fail", "library-damaged", "_C.abi3.so")),
        (
            f"{SITE}/torch/_C.abi3.so",
            "a terabyte",
            None,
        ),  # zeros after its end, which the loader never reads
        (f"{SITE}/torch/_C.abi3.so", "names that are not UTF-8", None),
    ],
)
def test_it_costs_one_finding_at_most(furnished, path, how, cost):
    with damage.damaged(furnished, path, how):
        verdict = furnished.judge(damage.MATRIX)
    assert [(f.outcome.value, f.rule, f.subject) for f in verdict.complaints] == [cost] * bool(
        cost
    ), verdict


def test_an_environment_that_is_too_large_is_not_known(furnished):
    with damage.damaged(furnished, ENVIRONMENT, "a terabyte"):
        furnished.judge(damage.MATRIX).has(
            "unknown", "apptainer-environment", "%environment", ENVIRONMENT
        )


def test_an_extension_that_may_not_be_read_stops_the_gate_and_not_the_run(furnished):
    with damage.closed(furnished, f"{SITE}/trainer/_native.abi3.so"):
        verdict = furnished.judge(damage.MATRIX)
    assert verdict.report.exit_status == 1
    assert "_native.abi3.so" in repr(verdict.complaints)


@pytest.mark.parametrize("wanted", ['"*"', "false"])
def test_a_library_that_cannot_be_read_is_neither_there_nor_absent(furnished, wanted):
    path = "/usr/lib/x86_64-linux-gnu/libcudnn.so.9"
    furnished.write(path, furnished.at("torch/lib/libc10.so").read_bytes())
    for trial in (damage.closed(furnished, path), damage.damaged(furnished, path, "cut short")):
        with trial:
            assert (
                furnished.judge(f"require.cudnn = {wanted}")
                .has("unknown", "component-version", "cudnn", path)
                .blocks()
            )
    furnished.at(path).unlink()
