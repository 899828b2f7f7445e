"""NCCL's way to each fabric, on stand-ins: a broken case and a healthy twin for each rule."""

from dataclasses import replace

import pytest

from envcheck.matrix import Matrix
from tests.support import rdma, stacks
from tests.support.device import fatbin
from tests.support.rdma import CONFIG, LIB
from tests.support.rules import findings_of

INFINIBAND, EFA, SLINGSHOT = (f'fabric = "{name}"\n' for name in ("infiniband", "efa", "slingshot"))
TCP = "silently fall back to TCP"
NCCL = f"{LIB}/libnccl.so.2"
FABRIC = {"libfabric.so.1": ["fi_getinfo@FABRIC_1.0"]}


def nccl(root, version="2.21.5", path=NCCL, text="", **how):
    root.library(path, ["ncclAllReduce"], text=f"NCCL version {version}+cuda12.4\\0{text}", **how)


def job(root, version="2.21.5", **how):
    nccl(root, version, **how)
    stacks.needing(root, {"libnccl.so.2": ["ncclAllReduce"]})


def efa(root, version="2.21.5", name="libnccl-net.so", **how):
    job(root, version, **how)
    rdma.rdma_core(root, providers=["efa"])
    rdma.libfabric(root)
    rdma.plugin(root, f"{LIB}/{name}", needs=FABRIC)


@pytest.mark.parametrize(
    ("name", "version"),
    [("MLNX_OFED_LINUX", "24.10-1.1.4.0"), ("OFED-internal", "25.10-1.7.1")],
    ids=["mlnx", "doca"],
)
def test_ofed_is_read_from_its_script(root, tier, name, version):
    rdma.ofed(root, version, name)
    verdict = root.judge(f'[require]\nofed = "==={version}"', tier)
    verdict.is_clean()
    (found,) = verdict.facts.components["ofed"].installations
    assert ("ofed_info -s" in found.evidence) == (tier == "exec")


def test_an_ofed_info_that_computes_its_answer_must_be_run(root):
    root.write(
        "/usr/bin/ofed_info", '#!/bin/sh\nrelease=5.9-0.5.6.0\necho "MLNX_OFED_LINUX-$release:"\n'
    )
    root.judge('[require]\nofed = "5.9"').only("unknown", "component-version", "ofed")
    root.judge('[require]\nofed = "5.9"', "exec").is_clean()


@pytest.mark.parametrize(
    ("package", "version"),
    [("24.10.OFED.24.10.1.1.4-1", "24.10-1.1.4"), ("5.9-OFED.5.9.0.5.6", "5.9-0.5.6")],
)
def test_ofed_is_read_from_its_package(root, package, version):
    rdma.debian_package(root, "ofed-scripts", package)
    assert [found.version for found in root.judge().facts.components["ofed"].installations] == [
        version
    ]


def test_rdma_core_has_its_own_number_in_ofed(root):
    rdma.debian_package(root, "libibverbs1", "2410mlnx54-1.2410068", [rdma.rdma_core(root)])
    root.judge('[require]\nrdma-core = "54.0"\nofed = false').is_clean()


def test_nothing_is_said_without_a_fabric(root):
    job(root)
    root.env["NCCL_IB_DISABLE"] = "1"
    verdict = root.judge()
    verdict.is_clean()
    assert not [
        found for found in verdict.report.findings if found.rule.startswith(("verbs-", "network-"))
    ]


def test_verbs_are_absent_and_then_installed(root, tier):
    job(root)
    root.judge(INFINIBAND, tier).only(
        "fail", "verbs-library", "libibverbs", TCP, "libibverbs.so.1", "import trainer"
    )
    rdma.rdma_core(root)
    verdict = root.judge(INFINIBAND, tier)
    verdict.is_clean()
    verdict.has("pass", "verbs-provider", "mlx5", f"{CONFIG}/mlx5.driver")


def test_with_no_nccl_the_default_search_counts(root):
    rdma.rdma_core(root, lib="/opt/rdma/lib")
    root.judge('fabric = "roce"').only(
        "fail", "verbs-library", "libibverbs", TCP, "Add /opt/rdma/lib to"
    )
    root.env["LD_LIBRARY_PATH"] = "/opt/rdma/lib"
    root.judge('fabric = "roce"').is_clean()


def test_verbs_are_searched_from_nccl_itself(root):
    job(root, runpath="/opt/rdma/lib")
    rdma.rdma_core(root, lib="/opt/rdma/lib")
    root.judge(INFINIBAND).is_clean()


def test_a_dangling_development_link_only_warns(root):
    job(root)
    real = rdma.rdma_core(root)
    root.link(f"{LIB}/libibverbs.so", "libibverbs.so.1.11.32.1")
    root.judge(INFINIBAND).only("warn", "link-dangling", "libibverbs.so")
    root.at(real).unlink()
    root.judge(INFINIBAND).has("fail", "verbs-library", "libibverbs", TCP, "dangling symlink")


def test_libibverbs_lacks_a_library(root):
    rdma.rdma_core(root, needs={"libnl-3.so.200": []})
    root.judge(INFINIBAND).only("fail", "verbs-library", "libibverbs", TCP, "libnl-3.so.200")


def test_the_unversioned_link_is_tried_first(root):
    job(root)
    good = rdma.rdma_core(root)
    root.link(f"{LIB}/libibverbs.so", "libz.so.1")
    root.judge(INFINIBAND).only(
        "fail", "verbs-library", "libibverbs", TCP, "libz.so", "is not libibverbs"
    )
    root.link(f"{LIB}/libibverbs.so", rdma.verbs(root, "32.1", "/opt/old"))
    root.judge(INFINIBAND).only(
        "fail", "verbs-abi", "mlx5", TCP, "rdmav25", f"/libibverbs.so at {good}"
    )


def test_a_provider_registers_with_the_copy_that_was_loaded_first(root):
    nccl(root)
    stacks.needing(root, {"libnccl.so.2": [], "libibverbs.so.1": []})
    first = rdma.rdma_core(root)
    root.link(f"{LIB}/libibverbs.so", rdma.rdma_core(root, "44.0", "/opt/other"))
    root.judge(INFINIBAND).only("fail", "verbs-abi", "mlx5", TCP, f"registers with {first}")


@pytest.mark.parametrize(("version", "reads_it"), [("2.29.7", False), ("2.30.3", True)])
def test_nccl_ibverbs_lib(root, version, reads_it):
    job(root, version)
    root.env["NCCL_IBVERBS_LIB"] = rdma.rdma_core(root, lib="/opt/rdma/lib")
    assert [found.rule for found in root.judge(INFINIBAND).complaints] == (
        [] if reads_it else ["verbs-library"]
    )


def test_an_nccl_that_links_verbs(root):
    job(root, needs={"libibverbs.so.1": ["ibv_get_device_list@IBVERBS_1.1"]})
    root.judge(INFINIBAND + 'imports = ["trainer"]').only(
        "fail", "library-missing", "libibverbs.so.1"
    )
    rdma.rdma_core(root)
    root.link(f"{LIB}/libibverbs.so", "libz.so.1")
    root.judge(INFINIBAND).is_clean()


def test_the_provider_is_absent_unless_the_matrix_names_another(root):
    rdma.rdma_core(root, providers=["bnxt_re"])
    root.judge(INFINIBAND).only(
        "fail", "verbs-provider", "mlx5", TCP, "libmlx5-rdmav34.so", "bnxt_re"
    )
    root.judge('fabric = "roce"\nproviders = ["bnxt_re"]').is_clean()


def test_the_provider_lacks_a_library(root):
    rdma.rdma_core(root)
    rdma.provider(root, needs={"libnl-route-3.so.200": []})
    root.judge(INFINIBAND).only("fail", "verbs-provider", "mlx5", TCP, "libnl-route-3.so.200")


@pytest.mark.parametrize(
    "repair",
    [
        lambda root: root.write("/opt/etc/libibverbs.d/any-name", "# mlx4\n\tdriver  mlx5 \n"),
        lambda root: root.env.update(RDMAV_DRIVERS="rxe;mlx5"),
        lambda root: root.env.update(IBV_DRIVERS=f"{LIB}/libibverbs/libmlx5"),
        lambda root: stacks.needing(root, {"libnccl.so.2": [], "libmlx5.so.1": []}),
        lambda root: nccl(root, "2.27.3"),
    ],
    ids=["file", "RDMAV_DRIVERS", "IBV_DRIVERS", "linked", "opened by NCCL"],
)
def test_a_driver_file_counts_only_in_the_folder_that_libibverbs_reads(root, repair):
    job(root)
    rdma.rdma_core(root)
    rdma.verbs(root, config="/opt/etc/libibverbs.d")
    root.judge(INFINIBAND).only(
        "fail", "verbs-provider", "mlx5", TCP, "/opt/etc/libibverbs.d/mlx5.driver"
    )
    repair(root)
    root.judge(INFINIBAND).is_clean()


def test_a_provider_may_be_linked_statically(root):
    rdma.verbs(root, built_in=["mlx5"])
    root.judge(INFINIBAND).is_clean()
    root.judge(INFINIBAND + 'providers = ["irdma"]').only("fail", "verbs-provider", "irdma")


def test_a_provider_of_another_release(root):
    rdma.rdma_core(root, "54.0")
    rdma.verbs(root, "59.0")
    root.judge(INFINIBAND).only(
        "fail", "verbs-abi", "mlx5", TCP, "libmlx5-rdmav59.so", "libmlx5-rdmav34.so"
    )
    root.judge().only("warn", "verbs-abi", "mlx5", TCP)
    root.link(f"{LIB}/libibverbs/libmlx5-rdmav59.so", "libmlx5-rdmav34.so")
    root.judge(INFINIBAND).only("fail", "verbs-abi", "mlx5", TCP, "IBVERBS_PRIVATE_34")


def test_leftover_providers_and_another_release_of_one_abi_are_no_fault(root):
    rdma.rdma_core(root, "32.1", providers=["mlx5", "siw"])
    rdma.rdma_core(root, "44.0")
    rdma.verbs(root, "54.0")
    root.judge().is_clean()
    root.judge(INFINIBAND).is_clean()


def test_a_consumer_needs_a_symbol_version_of_another_stack(root):
    rdma.rdma_core(root)
    module = f"{LIB}/ucx/libuct_ib.so.0"
    root.library(module, needs={"libmlx5.so.1": ["mlx5dv_query_device@MLX5_OFED"]})
    root.judge(INFINIBAND).only("warn", "verbs-abi", "libmlx5.so.1", "MLX5_OFED", module)
    root.library(f"{LIB}/libuct.so.0")
    declared = stacks.needing(root, {"libuct.so.0": []})
    root.judge(declared + INFINIBAND).only(
        "fail", "verbs-abi", "libmlx5.so.1", TCP, "MLX5_OFED", module
    )
    root.library(module, needs={"libmlx5.so.1": ["mlx5dv_query_device@MLX5_1.0"]})
    root.judge(declared + INFINIBAND).is_clean()


def test_what_an_entry_point_loads_is_reported_once(root):
    rdma.rdma_core(root)
    declared = stacks.needing(root, {"libmlx5.so.1": ["mlx5dv_query_device@MLX5_OFED"]})
    root.judge(declared + INFINIBAND).only("fail", "symbol-version", "libmlx5.so.1", "MLX5_OFED")


@pytest.mark.parametrize(
    ("name", "bad", "good"),
    [("NCCL_IB_DISABLE", "1", "0"), ("NCCL_NET", "Socket", "IB")],
    ids=["disable", "net"],
)
def test_a_setting_turns_verbs_off(root, name, bad, good):
    job(root)
    rdma.rdma_core(root)
    root.write("/etc/nccl.conf", f"{name}={bad}\n")
    root.judge(INFINIBAND).only("fail", "network-setting", name, TCP, "/etc/nccl.conf")
    root.write("/root/.nccl.conf", f"{name}={good}\n")
    root.judge(INFINIBAND).is_clean()
    root.env[name] = bad
    root.judge(INFINIBAND).only("fail", "network-setting", name, TCP, "the environment")


@pytest.mark.parametrize(("version", "home"), [("2.29.7", "/root"), ("2.30.3", "/work")])
def test_the_users_file_is_in_the_home_that_this_release_takes(root, version, home):
    job(root, version)
    rdma.rdma_core(root)
    root.env["HOME"] = "/work"
    for folder in ("/root", "/work"):
        root.write(f"{folder}/.nccl.conf", "NCCL_IB_DISABLE=1\n")
    root.judge(INFINIBAND).only("fail", "network-setting", "NCCL_IB_DISABLE", f"{home}/.nccl.conf")


def test_a_new_nccl_reads_a_file_from_windows(root):
    job(root, "2.30.3")
    rdma.rdma_core(root)
    root.write("/etc/nccl.conf", "NCCL_NET=Socket\r\n")
    root.judge(INFINIBAND).only("fail", "network-setting", "NCCL_NET", TCP)


def test_the_plugin_of_hpcx_has_a_switch_of_its_own(root):
    job(root)
    rdma.rdma_core(root)
    rdma.plugin(
        root, f"{LIB}/libnccl-net.so", needs={"libibverbs.so.1": []}, text="NCCL_IBEXT_DISABLE"
    )
    root.env["NCCL_IB_DISABLE"] = "1"
    root.judge(INFINIBAND).is_clean()
    root.env["NCCL_IBEXT_DISABLE"] = "1"
    root.judge(INFINIBAND).only("fail", "network-setting", "NCCL_IB_DISABLE", TCP)


def test_nccl_net_turns_the_fallback_into_an_error(root):
    root.env["NCCL_NET"] = "IB"
    root.judge(INFINIBAND).only(
        "fail", "verbs-library", "libibverbs", "stop with an error", "NCCL_NET=IB"
    )


def test_efa(root):
    efa(root)
    root.env["NCCL_IB_DISABLE"] = "1"
    root.judge(EFA).is_clean()
    root.judge(SLINGSHOT).only("fail", "network-plugin", "plugin", TCP, "without the cxi provider")
    root.env["FI_PROVIDER"] = "tcp"
    root.judge(EFA).only("fail", "network-setting", "FI_PROVIDER", TCP)
    root.env = {"NCCL_NET_PLUGIN": "none"}
    root.judge(EFA).only("fail", "network-plugin", "plugin", TCP, "turns plugins off")
    root.judge().is_clean()


def test_the_plugins_whole_closure_counts(root):
    job(root)
    root.judge(SLINGSHOT).only(
        "fail", "network-plugin", "plugin", TCP, "libnccl-net.so", "aws-ofi-nccl"
    )
    rdma.plugin(root, f"{LIB}/libnccl-net.so", needs=FABRIC)
    root.judge(SLINGSHOT).only("fail", "network-plugin", "plugin", TCP, "libfabric.so.1")
    root.judge().only("warn", "network-plugin", "plugin", TCP, "libfabric.so.1")
    rdma.libfabric(root, provider="cxi")
    root.judge(SLINGSHOT).only("fail", "network-plugin", "plugin", TCP, "libcxi.so.1")
    root.library(f"{LIB}/libcxi.so.1")
    root.judge(SLINGSHOT).is_clean()


@pytest.mark.parametrize(
    ("value", "before", "since"),
    [
        ("ofi", "2.10.3", "2.11.4"),
        ("libnccl-net-ofi.so", "2.20.5", "2.21.5"),
        ("spcx,ofi", "2.26.6", "2.27.3"),
    ],
)
def test_how_each_release_names_its_plugin(root, value, before, since):
    efa(root, before, "libnccl-net-ofi.so")
    root.env["NCCL_NET_PLUGIN"] = value
    root.judge(EFA).only("fail", "network-plugin", "plugin", TCP, f"{LIB}/libnccl-net-ofi.so")
    nccl(root, since)
    root.judge(EFA).is_clean()


def test_a_selected_plugin_that_is_absent_warns(root):
    job(root)
    rdma.rdma_core(root)
    root.env["NCCL_NET_PLUGIN"] = "ofi"
    for matrix in ("", INFINIBAND):
        root.judge(matrix).only(
            "warn", "network-plugin", "plugin", "NCCL_NET_PLUGIN=ofi", "libnccl-net-ofi.so"
        )


def test_an_infiniband_plugin_hides_that_for_efa(root):
    efa(root)
    rdma.plugin(root, "/opt/hpcx/lib/libnccl-net.so", needs={"libibverbs.so.1": []})
    root.env["LD_LIBRARY_PATH"] = "/opt/hpcx/lib"
    root.judge(EFA).only("fail", "network-plugin", "plugin", TCP, "/opt/hpcx/lib/libnccl-net.so")


def test_a_plugin_may_bring_its_own_verbs(root):
    job(root)
    rdma.rdma_core(root, lib="/opt/hpcx/lib")
    rdma.plugin(
        root, f"{LIB}/libnccl-net.so", needs={"libibverbs.so.1": []}, runpath="/opt/hpcx/lib"
    )
    root.judge(INFINIBAND).is_clean()


def test_a_plugin_that_is_linked_into_the_process(root):
    efa(root, "2.27.3", "libofi.so")
    root.env["NCCL_NET_PLUGIN"] = "STATIC_PLUGIN"
    root.judge(EFA).only("fail", "network-plugin", "plugin", TCP, "STATIC_PLUGIN")
    root.env["LD_PRELOAD"] = "libofi.so"
    root.judge(EFA).is_clean()


def test_rccl_has_its_own_names(root):
    root.library(f"{LIB}/librccl.so.1", ["ncclAllReduce"], text="RCCL version 2.21.5+hip6.3")
    rdma.libfabric(root, provider="cxi")
    root.library(f"{LIB}/libcxi.so.1")
    rdma.plugin(root, f"{LIB}/libnccl-net.so", needs=FABRIC)
    root.write("/etc/nccl.conf", "NCCL_NET=Socket\n")
    root.judge(SLINGSHOT).only("fail", "network-plugin", "plugin", "RCCL", TCP, "librccl-net.so")
    root.link(f"{LIB}/librccl-net.so", "libnccl-net.so")
    root.judge(SLINGSHOT).is_clean()


@pytest.mark.parametrize(("fabric", "name"), [("roce", "verbs-library"), ("efa", "network-plugin")])
def test_what_was_not_looked_at_stops_the_gate(root, fabric, name):
    facts = replace(root.judge().facts, rdma=None)
    (found,) = findings_of([name], facts, Matrix(fabric=fabric))
    assert (found.outcome.value, found.blocks()) == ("unknown", True)
    assert not findings_of([name], facts, Matrix())


def test_a_configuration_file_that_cannot_be_read_is_not_a_pass(root):
    rdma.rdma_core(root)
    root.write("/etc/nccl.conf", "#" * (2 << 20))
    root.judge(INFINIBAND).only("unknown", "verbs-library", "libibverbs", "/etc/nccl.conf")


INSIDE = "NCCL version 2.16.5+cuda11.8\\0ncclNetPlugin_v6"


@pytest.mark.parametrize(
    "how",
    [{"defines": ["ncclCommInitRank"]}, {"uses": ["getifaddrs"], "source": fatbin("sm_80")}],
    ids=["exported", "hidden"],
)
def test_an_nccl_that_is_linked_in_searches_by_the_rpath_of_its_file(root, how):
    root.library("trainer/libtrain.so.9.9.9", text=INSIDE, rpath="/opt/plugin", **how)
    root.link("trainer/libtrain.so.9", "libtrain.so.9.9.9")
    matrix = EFA + stacks.needing(root, {"libtrain.so.9": []}, rpath="$ORIGIN")
    rdma.rdma_core(root, providers=["efa"])
    rdma.libfabric(root)

    rdma.plugin(root, "/opt/plugin/libnccl-net.so", version=6, needs=FABRIC)
    root.judge(matrix).has("pass", "network-plugin", "plugin", "NCCL 2.16.5", "inside /")

    rdma.plugin(root, "/opt/plugin/libnccl-net.so", version=8, needs=FABRIC)
    root.judge(matrix).only("fail", "network-plugin", "plugin", "this release accepts 6")


def test_the_nccl_inside_a_package_that_was_merely_discovered_does_not_count(root):
    efa(root)
    root.library("boost/libboost.so", ["ncclCommInitRank"], text=INSIDE, source=fatbin("sm_80"))
    stacks.needing(root, {"libboost.so": []}, "boost", rpath="$ORIGIN")

    root.judge(EFA + 'imports = ["trainer"]').is_clean()
    root.judge(EFA + 'imports = ["trainer", "boost"]').only("fail", "network-plugin", "plugin")
