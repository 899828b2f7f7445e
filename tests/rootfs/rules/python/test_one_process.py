"""The job's imports in one process. The root's own Python and loader say what is right."""

import pytest

from tests.support import mpi, stacks
from tests.support.real_mpi import inside

BOTH = 'imports = ["first", "second"]'
REVERSED = 'imports = ["second", "first"]'
TLS = 'static __thread char room[{}] __attribute__((tls_model("initial-exec")));'
TLS_USER = "char *use(void) { return room; }"
RECORD = "open('/tmp/imports', 'a').write(__name__ + ' ')\n"


def works(root, modules):
    return inside(root, "python3", "-c", f"import {modules}").returncode == 0


def bundling(root, package, defines, uses):
    """A package with a libshared.so.1 of its own."""
    root.library(f"{package}/lib/libshared.so.1", defines)
    stacks.needing(root, {"libshared.so.1": uses}, package, rpath="$ORIGIN/lib")


def with_static_tls(root, package, size):
    root.library(f"{package}/lib{package}.so", source=TLS.format(size) + TLS_USER)
    stacks.needing(root, {f"lib{package}.so": []}, package, rpath="$ORIGIN")


def test_a_library_of_one_package_hides_that_of_the_next(root, tier):
    bundling(root, "first", defines=["old"], uses=["old"])
    bundling(root, "second", defines=["old", "new"], uses=["new"])
    assert not works(root, "first, second")
    assert works(root, "second, first")

    root.judge(BOTH, tier).only(
        "fail",
        "library-shadowed",
        "libshared.so.1",
        "already loaded by import first",
        "second/lib/libshared.so.1",
    )
    root.judge(REVERSED, tier).is_clean()


def test_packages_that_nothing_puts_in_one_process_are_judged_alone(root):
    bundling(root, "first", defines=["old"], uses=["old"])
    bundling(root, "second", defines=["old", "new"], uses=["new"])
    for package in ("first", "second"):
        root.extension(f"{package}/_gpu.abi3.so", stacks.fatbin("sm_80"))

    verdict = root.judge()
    verdict.is_clean()
    assert verdict.entry("first").origin == verdict.entry("second").origin == "discovered"

    conditional = 'imports = ["second"]\n[[when]]\nif = { python = "2" }\nimports = ["first"]'
    assert root.judge(conditional).facts.python.one_process.imports == ()


@pytest.mark.parametrize("tier", ["static", pytest.param("exec", marks=pytest.mark.integration)])
def test_an_import_may_rely_on_what_an_earlier_one_has_loaded(root, tier):
    root.library("/opt/private/libshared.so.1", ["work"])
    stacks.needing(root, {"libshared.so.1": ["work"]}, "first", rpath="/opt/private")
    stacks.needing(root, {"libshared.so.1": ["work"]}, "second")
    assert works(root, "first, second")
    assert not works(root, "second, first")

    root.judge(BOTH, tier).is_clean()
    root.judge(REVERSED, tier).only("fail", "library-missing", "libshared.so.1", "import second")


def test_an_earlier_import_decides_which_nccl_a_framework_gets(root):
    stacks.torch(root)
    stacks.nccl(root, "/opt/old/libnccl.so.2", "2.14.3")
    stacks.needing(root, {"libnccl.so.2": ["ncclAllReduce"]}, "first", rpath="/opt/old")
    root.package("second", source="import torch")

    root.judge(BOTH).only("fail", "library-shadowed", "libnccl.so.2", "import torch", "2.14.3")
    root.judge(REVERSED).is_clean()

    stacks.nccl(root, "/opt/old/libnccl.so.2", "2.19.3")
    root.judge(BOTH).only("warn", "library-shadowed", "libnccl.so.2", "2.19.3", "comes with 2.21.5")


@pytest.mark.integration
def test_what_a_framework_opens_at_first_use_meets_a_later_import(root):
    stacks.tensorflow(root, "cudnn")
    root.library("/opt/private/libcudart.so.12", ["cudaMalloc"])
    stacks.needing(root, {"libcudart.so.12": ["cudaMalloc"]}, "later", rpath="/opt/private")

    def missing(matrix):
        return [problem.name for problem in root.judge(matrix).entry("tensorflow").problems]

    assert "libcudart.so.12" in missing('imports = ["tensorflow"]')
    assert "libcudart.so.12" not in missing('imports = ["tensorflow", "later"]')


@pytest.mark.integration
def test_two_families_of_mpi_fail_once_they_share_the_process(root):
    mpi.openmpi(root, "/opt/a", "4.1.6")
    mpi.mpich(root, "/opt/b", "4.2.3")
    stacks.needing(root, {"libmpi.so.40": ["MPI_Init"]}, "first", rpath="/opt/a/lib")
    stacks.needing(root, {"libmpi.so.12": ["MPI_Init"]}, "second", rpath="/opt/b/lib")

    root.judge().only("warn", "mpi-mixed", "imports")
    root.judge(BOTH).only("fail", "mpi-mixed", "import second", "into one process")


def test_imports_run_out_of_static_tls_together(root, tier):
    with_static_tls(root, "first", 1600)
    with_static_tls(root, "second", 200)
    assert works(root, "second")
    assert not works(root, "first, second")

    root.judge(BOTH, tier).only(
        "fail", "static-tls", "libsecond.so", "libfirst.so, from import first,", "LD_PRELOAD="
    )

    root.env["LD_PRELOAD"] = root.inside("second/libsecond.so")
    assert works(root, "first, second")
    root.judge(BOTH, tier).is_clean()


@pytest.mark.parametrize(
    ("size", "tunables"),
    [
        (1664, ""),
        (1744, ""),
        (2600, "glibc.malloc.check=0:glibc.rtld.optional_static_tls=0x800"),
        (3300, "glibc.rtld.optional_static_tls=2048"),
        (2600, "glibc.rtld.nns=8"),
    ],
)
def test_the_reserve_of_static_tls_is_that_of_the_real_loader(root, size, tunables):
    with_static_tls(root, "first", size)
    root.env["GLIBC_TUNABLES"] = tunables

    verdict = root.judge('imports = ["first"]')
    assert (not verdict.complaints) == works(root, "first")


def test_static_tls_is_taken_from_the_library_that_defines_the_variable(root):
    root.library("first/libdata.so", source="__thread char room[4000];")
    uses_it = TLS.format(4000).replace("static", "extern") + TLS_USER
    root.library("first/libuser.so", source=uses_it, needs={"libdata.so": []}, rpath="$ORIGIN")

    matrix = stacks.needing(root, {"libdata.so": []}, "first", rpath="$ORIGIN")
    root.judge(matrix).is_clean()

    stacks.needing(root, {"libuser.so": []}, "first", rpath="$ORIGIN")
    assert not works(root, "first")
    root.judge(matrix).only("fail", "static-tls", "libdata.so")


def test_a_sound_job_is_imported_once_with_the_framework_that_it_brings(root):
    stacks.torch(root, cuda=None, source=RECORD)
    root.package("first", source=RECORD + "import torch")
    root.package("second", source=RECORD)
    check = '[[check]]\nname = "log"\nrun = "cat /tmp/imports"\nfind = ["^first torch second $"]'

    verdict = root.judge(f"{BOTH}\n{check}", "exec")
    verdict.is_clean()
    verdict.has("pass", "one-process", "imports")
    assert verdict.entry("torch").observed
    assert "numpy" in verdict.entry("torch").probe.answers


def test_a_crash_after_another_import_names_it_and_the_order_that_works(root):
    for package in ("before", "first", "between", "after"):
        root.package(package)
    root.package("second", source="import os, sys\nif 'first' in sys.modules:\n    os.abort()")

    verdict = root.judge('imports = ["before", "first", "between", "second", "after"]', "exec")
    verdict.only(
        "fail",
        "one-process",
        "second",
        "after import first it crashes",
        "Import second before first",
    )
    verdict.has("pass", "python-import", "after")


@pytest.mark.integration
def test_a_crash_at_exit_that_takes_two_imports(root):
    at_exit = (
        "import atexit, os, sys\natexit.register(lambda: 'first' in sys.modules and os.abort())"
    )
    root.package("second", source=at_exit)
    for package in ("first", "after"):
        root.package(package)

    found = root.judge('imports = ["first", "second", "after"]', "exec").only(
        "fail", "one-process", "second", "import first", "crashes at exit with SIGABRT"
    )
    assert "before" not in found.fix


def test_each_import_keeps_its_own_failure_and_its_own_output(root):
    root.package("first", source="import sys\nprint('chatter', file=sys.stderr)")
    root.package(
        "driver", source="raise ImportError('libcuda.so.1: cannot open shared object file')"
    )
    root.package("second", source="raise ValueError('its own fault')")

    verdict = root.judge('imports = ["first", "driver", "second"]', "exec")
    verdict.only("fail", "python-import", "second", "its own fault")
    verdict.has("skip", "python-import", "driver")
    assert verdict.entry("first").probe.stderr == "chatter\n"
    assert verdict.entry("driver").probe.stderr == ""


def test_a_package_that_an_import_leads_to_shares_the_process(root):
    with_static_tls(root, "plain", 900)
    with_static_tls(root, "gpu", 900)
    root.extension("gpu/_kernels.abi3.so", stacks.fatbin("sm_80"))
    root.package("first", source="import plain", requires=["plain"])
    root.package("second", source="import gpu", requires=["gpu"])
    assert not works(root, "first, second")

    verdict = root.judge(BOTH)
    verdict.only("fail", "static-tls", "libgpu.so", "libplain.so")
    assert verdict.facts.python.one_process.imports == ("first", "gpu", "second")


@pytest.mark.integration
def test_a_failure_that_does_not_repeat_has_no_culprit(root):
    root.package("first")
    once = "import os\nif not os.path.exists('/tmp/ran'):\n    os.mkdir('/tmp/ran')\n    os.abort()"
    root.package("second", source=once)

    root.judge(BOTH, "exec").only("fail", "one-process", "second", "the job's earlier imports")


@pytest.mark.integration
def test_a_module_that_an_earlier_import_puts_out_of_reach_is_one_finding(root):
    root.package("first", source="import sys\nsys.path.clear()")
    root.package("second")

    root.judge(BOTH, "exec").only("fail", "one-process", "second", "ModuleNotFoundError")
