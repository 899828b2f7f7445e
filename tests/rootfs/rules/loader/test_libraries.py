"""Libraries that are missing, empty, dangling, uncached or refused."""

import pytest

from envcheck.core.loader.other_copies import MAX_COPIES
from tests.support import stacks
from tests.support.roots import Root

NEEDS = {"libfast.so.1": ["fast"]}


def test_a_bare_root_is_clean_and_says_that_little_was_checked(root, tier):
    verdict = root.judge(tier=tier)
    verdict.is_clean()
    verdict.has("skip", "tier", "gpu")


def test_a_library_is_not_installed_then_off_the_path_then_found(root, tier):
    matrix = stacks.needing(root, NEEDS)
    root.judge(matrix, tier).only(
        "fail", "library-missing", "libfast.so.1", "not installed", "/usr/lib/x86_64-linux-gnu"
    )
    root.library("/opt/fast/lib/libfast.so.1", ["fast"])
    root.judge(matrix, tier).only(
        "fail", "library-missing", "libfast.so.1", "Add /opt/fast/lib to LD_LIBRARY_PATH"
    )
    root.env["LD_LIBRARY_PATH"] = "/opt/fast/lib"
    root.judge(matrix, tier).is_clean()


def test_of_many_copies_the_first_are_kept_and_a_configured_one_is_among_them(root):
    matrix = stacks.needing(root, NEEDS)
    for number in range(2 * MAX_COPIES):
        root.library(f"/opt/copy{number}/libfast.so.1", ["fast"])
    root.write("/etc/ld.so.conf.d/fast.conf", "/opt/copy0\n")

    verdict = root.judge(matrix)

    (problem,) = [problem for entry in verdict.facts.entry_points for problem in entry.problems]
    assert len(problem.better) == MAX_COPIES
    assert problem.passed == {"/opt/copy0/libfast.so.1": "uncached"}


@pytest.mark.integration
@pytest.mark.parametrize("cached", [False, True])
def test_a_build_for_newer_cpus_is_found_and_comes_first(root, tier, cached):
    matrix = stacks.needing(root, NEEDS)
    root.write("/etc/ld.so.conf.d/fast.conf", "/opt/fast\n")
    root.env.update({} if cached else {"LD_LIBRARY_PATH": "/opt/fast"})

    def judged(folder, defines):
        root.library(f"/opt/fast/{folder}libfast.so.1", defines)
        if cached:
            root.ldconfig()
        return root.judge(matrix, tier)

    judged("glibc-hwcaps/x86-64-v2/", ["fast"]).is_clean()
    judged("", ["other"]).is_clean()
    assert judged("glibc-hwcaps/x86-64-v3/", ["other"]).report.exit_status == 1


def test_another_cuda_major_is_installed(root, tier):
    stacks.torch(root)
    stacks.needing(root, {"libcudart.so.11.0": []}, source="import torch")
    root.judge(tier=tier).only("fail", "library-missing", "libcudart.so.11.0", "CUDA 12.4.127")


def test_libraries_lost_for_one_reason_share_a_finding(root):
    matrix = stacks.needing(root, {"liba.so.1": [], "libb.so.1": []})
    root.judge(matrix).only("fail", "library-missing", "liba.so.1, libb.so.1")


def test_an_empty_file_stops_the_search(root, tier):
    matrix = stacks.needing(root, NEEDS)
    root.library("/usr/lib/libfast.so.1", ["fast"])
    root.write("/opt/lib/libfast.so.1")
    root.judge(matrix, tier).is_clean()
    root.env["LD_LIBRARY_PATH"] = "/opt/lib"
    root.judge(matrix, tier).only(
        "fail", "library-damaged", "libfast.so.1", "is empty", "Delete /opt/lib/libfast.so.1"
    )


def test_a_library_that_is_cut_short(root):
    matrix = stacks.needing(root, NEEDS)
    root.library("/usr/lib/libfast.so.1", ["fast"])
    root.write("/usr/lib/libfast.so.1", root.at("/usr/lib/libfast.so.1").read_bytes()[:5000])
    root.judge(matrix).only("fail", "library-damaged", "libfast.so.1", "truncated")


def test_an_empty_file_that_nothing_loads_only_warns(root):
    root.write("/usr/lib/x86_64-linux-gnu/libmpi.so", "INPUT(libmpi.so.12)\n" * 8)
    root.judge().is_clean()
    root.write("/usr/lib/x86_64-linux-gnu/libnvidia-ml.so.470.57.02")
    root.judge().only("warn", "library-damaged", "empty files", "libnvidia-ml.so.470.57.02")


def test_an_empty_library_stops_the_interpreter_itself(root):
    root.write("/opt/lib/libz.so.1")
    root.env["LD_LIBRARY_PATH"] = "/opt/lib"
    for tier in ("static", "exec"):
        root.judge('imports = ["json"]', tier).only(
            "fail", "library-damaged", "libz.so.1", "python will fail to start"
        )


def test_a_needed_link_dangles(root, tier):
    matrix = stacks.needing(root, NEEDS)
    root.library("/usr/lib/libfast.so.1.3", ["fast"])
    root.link("/usr/lib/libfast.so.1", "libfast.so.1.2")
    root.judge(matrix, tier).only(
        "fail", "link-dangling", "libfast.so.1", "libfast.so.1.2", "ln -sf /usr/lib/libfast.so.1.3"
    )
    root.link("/usr/lib/libfast.so.1", "libfast.so.1.3")
    root.judge(matrix, tier).is_clean()


def test_a_dangling_link_that_nothing_needs_only_warns(root):
    root.link("/usr/lib/libcuda.so", "libcuda.so.1")
    root.judge().is_clean()
    root.link("/usr/lib/libibverbs.so", "libibverbs.so.1.11.32.1")
    root.judge().only("warn", "link-dangling", "libibverbs.so", "libibverbs.so.1.11.32.1")


@pytest.mark.integration
def test_make_install_without_ldconfig(root, tier):
    root.library("/usr/local/lib/libfast.so.1.0", ["fast"])
    root.judge(tier=tier).only(
        "warn", "ld-cache-stale", "/etc/ld.so.cache", "/usr/local/lib/libfast.so.1.0"
    )
    matrix = stacks.needing(root, NEEDS)
    root.judge(matrix, tier).only(
        "fail", "ld-cache-stale", "libfast.so.1", "after the last ldconfig"
    )
    root.ldconfig()
    root.judge(matrix, tier).is_clean()


def test_the_cache_names_a_library_that_has_moved(root, tier):
    root.library("/usr/local/lib/libfast.so.1", ["fast"])
    root.ldconfig()
    root.at("/usr/local/lib/libfast.so.1").rename(root.fresh("/opt/fast/libfast.so.1"))
    root.judge(tier=tier).only("warn", "ld-cache-stale", "/etc/ld.so.cache", "gone")
    root.judge(stacks.needing(root, NEEDS), tier).only(
        "fail", "ld-cache-stale", "libfast.so.1", "/opt/fast"
    )


def test_a_damaged_cache(root):
    root.write("/etc/ld.so.cache", "text")
    root.judge().only("warn", "ld-cache-stale", "/etc/ld.so.cache", "ignores the cache")


@pytest.mark.parametrize("value", ["/opt/x/lib:", ":/opt/x/lib", "/a::/b"])
def test_an_empty_path_element_warns(root, value):
    root.env["LD_LIBRARY_PATH"] = value
    root.judge().only("warn", "empty-path-element", "LD_LIBRARY_PATH", "working directory")


@pytest.mark.parametrize("value", ["", "/usr/local/nvidia/lib64"])
def test_an_empty_variable_and_an_absent_folder_are_fine(root, value):
    root.env["LD_LIBRARY_PATH"] = value
    root.judge().is_clean()


def test_the_working_directory_supplies_a_library(root, tier):
    matrix = stacks.needing(root, NEEDS)
    root.library("/usr/lib/libfast.so.1", ["fast"])
    root.library("/libfast.so.1")
    root.env["LD_LIBRARY_PATH"] = "/opt/x/lib:"
    root.judge(matrix, tier).only(
        "fail", "empty-path-element", "LD_LIBRARY_PATH", "libfast.so.1", "entry 2"
    )


def test_a_preload_that_cannot_be_opened_warns(root):
    root.env["LD_PRELOAD"] = "libtcmalloc.so.4"
    root.judge().only("warn", "library-preload", "libtcmalloc.so.4", "LD_PRELOAD")


@pytest.mark.parametrize(
    ("base", "stack", "fails"),
    [
        ("trixie", "execstack", True),
        ("trixie", "noexecstack", False),
        ("bookworm", "execstack", False),
    ],
)
def test_an_executable_stack(tmp_path, tier, base, stack, fails):
    root = Root(tmp_path, base)
    root.library("/usr/lib/libfast.so.1", ["fast"], flags=[f"-Wl,-z,{stack}"])
    verdict = root.judge(stacks.needing(root, NEEDS), tier)
    if fails:
        verdict.only(
            "fail",
            "executable-stack",
            "libfast.so.1",
            "patchelf --clear-execstack /usr/lib/libfast.so.1",
        )
        assert (
            tier == "static"
            or "cannot enable executable stack" in verdict.entry("trainer").probe.error
        )
    else:
        verdict.is_clean()


def test_the_tunable_makes_the_stack_executable(tmp_path, tier):
    root = Root(tmp_path, "trixie")
    root.env["GLIBC_TUNABLES"] = "glibc.rtld.execstack=2"
    root.judge(stacks.needing(root, {}, flags=["-Wl,-z,execstack"]), tier).is_clean()


def test_a_command_and_its_libraries(root):
    matrix = 'commands = ["train"]'
    root.judge(matrix).only("fail", "command", "train", "not on PATH")
    root.program("/opt/app/bin/train", needs=NEEDS, runpath="$ORIGIN/../lib")
    root.judge(matrix).only("fail", "command", "train", "It is in /opt/app/bin")
    root.link("/usr/local/bin/train", "/opt/app/bin/train")
    root.judge(matrix).only("fail", "library-missing", "libfast.so.1", "train will fail to start")
    root.library("/opt/app/lib/libfast.so.1", ["fast"])
    root.judge(matrix).is_clean()


def test_a_launcher_is_checked_without_being_declared(root):
    root.write("/usr/local/bin/torchrun", "#!/opt/gone/bin/python\n")
    root.judge().only("fail", "library-missing", "python", "/opt/gone/bin/python")
    root.write("/usr/local/bin/torchrun", "#!/usr/bin/env python3\n")
    root.judge().is_clean()


def test_a_function_bound_at_its_first_call_fails_only_a_declared_command(root):
    root.library("/usr/lib/libfast.so.1")
    root.program("/usr/local/bin/mpirun", needs=NEEDS, flags=["-Wl,-z,lazy"])
    assert [found.outcome.value for found in root.judge().complaints] == ["warn"]
    assert [found.outcome.value for found in root.judge('commands = ["mpirun"]').complaints] == [
        "fail"
    ]
