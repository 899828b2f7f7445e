"""Real rdma-core, libfabric and NCCL, with the libraries themselves as the judges.

libibverbs is shown one made-up ConnectX adapter through SYSFS_PATH, and lists it only if the mlx5
provider has loaded. NCCL logs which plugin it takes. Both run in the root, without a network.
"""

import subprocess

import pytest

from tests.support import rdma, stacks
from tests.support.rdma import CONDA, CONFIG, LIB
from tests.support.rdma_jobs import NEW, OLD, debian, job
from tests.support.roots import need_sandbox

ADAPTER = {
    "infiniband_verbs/abi_version": "6",
    "infiniband_verbs/uverbs0/ibdev": "mlx5_0",
    "infiniband_verbs/uverbs0/dev": "231:192",
    "infiniband_verbs/uverbs0/abi_version": "1",
    "infiniband/mlx5_0/node_type": "1: CA",
    "infiniband/mlx5_0/device/modalias": "pci:v000015B3d00001017sv000015B3sd00000007bc02sc07i00",
}
COUNT_ADAPTERS = """
import ctypes
count = ctypes.c_int()
for name in ("libibverbs.so", "libibverbs.so.1"):
    try:
        verbs = ctypes.CDLL(name)
    except OSError:
        continue
    verbs.ibv_get_device_list(ctypes.byref(count))
    break
print(count.value)
"""
START_NCCL = (
    "import ctypes, sys; ctypes.CDLL(sys.argv[1]).ncclGetUniqueId(ctypes.create_string_buffer(128))"
)
PLUGIN = (
    'int puts(const char *); __attribute__((constructor)) static void hello(void) { puts("plugin '
    'opened"); }'
)


def inside(root, *arguments, **variables):
    need_sandbox()
    settings = [word for pair in {**root.env, **variables}.items() for word in ("--setenv", *pair)]
    sandbox = [
        "bwrap",
        "--ro-bind",
        root.folder,
        "/",
        "--unshare-all",
        "--dev",
        "/dev",
        "--clearenv",
        *settings,
    ]
    device = ["--ro-bind", root.at("/etc/passwd"), "/dev/infiniband/uverbs0"]
    command = [*sandbox, *device, "/usr/bin/python3", "-c", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout


def conda(root):
    rdma.install_conda(root, "rdma-core=65")
    root.env["LD_LIBRARY_PATH"] = f"{CONDA}/lib"


def without(*patterns):
    def remove(root):
        paths = [path for pattern in patterns for path in root.folder.glob(pattern.lstrip("/"))]
        assert paths
        for path in paths:
            path.unlink()

    return remove


def setting(**variables):
    return lambda root: root.env.update(variables)


def renamed_provider(root):
    (debians,) = root.at(f"{LIB}/libibverbs").glob("libmlx5-rdmav*.so")
    root.link(f"{CONDA}/lib/libibverbs/libmlx5-rdmav65.so", f"{LIB}/libibverbs/{debians.name}")


def link_to_conda(root):
    root.link(f"{LIB}/libibverbs.so", f"{CONDA}/lib/libibverbs.so.1")


NO_DRIVER_FILE = without(f"{CONFIG}/mlx5.driver")
NO_CONDA_PROVIDER = without(f"{CONDA}/lib/libibverbs/libmlx5-*")
CASES = {
    "nothing": ([], "verbs-library", "libibverbs.so.1"),
    "Debian": ([debian], None, "mlx5.driver"),
    "conda": ([conda], None, f"{CONDA}/etc/libibverbs.d/mlx5.driver"),
    "both": ([debian, conda], None, f"{CONDA}/lib/libmlx5"),
    "no netlink": (
        [debian, without(f"{LIB}/libnl-route-3*")],
        "verbs-library",
        "libnl-route-3.so.200",
    ),
    "no provider": (
        [debian, without(f"{LIB}/libibverbs/libmlx5-*")],
        "verbs-provider",
        "libmlx5-rdmav",
    ),
    "no driver file": ([debian, NO_DRIVER_FILE], "verbs-provider", CONFIG),
    "RDMAV_DRIVERS": (
        [debian, NO_DRIVER_FILE, setting(RDMAV_DRIVERS="mlx5")],
        None,
        "RDMAV_DRIVERS",
    ),
    "preloaded": (
        [debian, NO_DRIVER_FILE, setting(LD_PRELOAD="libmlx5.so.1")],
        None,
        "in the process",
    ),
    "conda ignores /etc": (
        [debian, conda, without(f"{CONDA}/etc/*/mlx5.driver")],
        "verbs-provider",
        f"{CONDA}/etc",
    ),
    "mixed": (
        [debian, conda, NO_CONDA_PROVIDER],
        "verbs-abi",
        f"Remove {CONDA}/lib from LD_LIBRARY_PATH",
    ),
    "renamed": ([debian, conda, renamed_provider], "verbs-abi", "IBVERBS_PRIVATE_"),
    "link": (
        [debian, conda, NO_CONDA_PROVIDER, setting(LD_LIBRARY_PATH=""), link_to_conda],
        "verbs-abi",
        "first",
    ),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.integration
def test_the_verdict_is_whether_libibverbs_lists_an_adapter(root, case):
    steps, rule, word = CASES[case]
    job(root)
    for step in steps:
        step(root)
    for path, text in ADAPTER.items():
        root.write(f"/adapter/class/{path}", f"{text}\n")
    assert inside(root, COUNT_ADAPTERS, SYSFS_PATH="/adapter") == ("0\n" if rule else "1\n")
    verdict = root.judge('fabric = "infiniband"')
    if rule:
        verdict.only(
            "fail",
            rule,
            "libibverbs" if rule == "verbs-library" else "mlx5",
            "fall back to TCP",
            word,
        )
    else:
        verdict.is_clean()
        verdict.has("pass", "verbs-provider", "mlx5", word)


@pytest.mark.integration
def test_both_releases_are_found_and_neither_is_a_fault(root):
    debian(root)
    conda(root)
    verdict = root.judge('[require]\nrdma-core = "65"\nofed = false')
    verdict.is_clean()
    versions = {
        found.default: found.version
        for found in verdict.facts.components["rdma-core"].installations
    }
    (debians,) = root.at(LIB).glob("libibverbs.so.1.*")
    assert versions[True] == "65.0"
    assert debians.name.endswith(versions[False])


@pytest.mark.parametrize("requirement", [OLD, NEW])
@pytest.mark.integration
def test_the_verdict_is_whether_nccl_opens_the_plugin(root, requirement):
    job(root, requirement)
    root.library(f"{LIB}/libnccl-net-ofi.so", source=f"{PLUGIN} void *ncclNetPlugin_v6[32];")
    for value in ("ofi", "libnccl-net-ofi.so", f"{LIB}/libnccl-net-ofi.so", "aws,ofi"):
        root.write("/etc/nccl.conf", f"NCCL_NET_PLUGIN={value}\n")
        opened = "plugin opened" in inside(
            root, START_NCCL, root.inside(stacks.NCCL_WHEEL), NCCL_SOCKET_IFNAME="lo"
        )
        assert opened == (value == "ofi" or (requirement == NEW and "," not in value))
        root.judge().has("pass" if opened else "warn", "network-plugin", "plugin")


@pytest.mark.parametrize(("version", "taken"), [(8, True), (9, False)])
@pytest.mark.integration
def test_the_verdict_is_whether_nccl_takes_the_plugins_interface(root, version, taken):
    job(root)
    root.library(
        f"{LIB}/libnccl-net.so", source=f'const char *ncclNetPlugin_v{version}[32] = {{"OFI"}};'
    )
    log = inside(
        root, START_NCCL, root.inside(stacks.NCCL_WHEEL), NCCL_SOCKET_IFNAME="lo", NCCL_DEBUG="INFO"
    )
    assert ("Failed to find ncclNetPlugin symbol" not in log) == taken, log
    root.judge().has(
        "pass" if taken else "warn",
        "network-plugin",
        "plugin",
        *([] if taken else ["5, 6, 7 and 8"]),
    )


@pytest.mark.integration
def test_an_earlier_import_decides_which_libibverbs_nccl_gets(root):
    job(root)
    debian(root)
    rdma.install_conda(root, "rdma-core=65")
    NO_CONDA_PROVIDER(root)
    stacks.needing(root, {"libibverbs.so.1": []}, "other", runpath=f"{CONDA}/lib")
    for path, text in ADAPTER.items():
        root.write(f"/adapter/class/{path}", f"{text}\n")

    assert inside(root, f"import trainer\n{COUNT_ADAPTERS}", SYSFS_PATH="/adapter") == "1\n"
    root.judge('fabric = "infiniband"\nimports = ["trainer"]').is_clean()

    assert inside(root, f"import trainer, other\n{COUNT_ADAPTERS}", SYSFS_PATH="/adapter") == "0\n"
    root.judge('fabric = "infiniband"\nimports = ["trainer", "other"]').only(
        "fail", "verbs-abi", "mlx5", "already loaded by import other"
    )
