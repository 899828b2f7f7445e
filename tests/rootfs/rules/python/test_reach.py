"""What the job reaches must work, whatever the package, and the rest is left alone."""

import pytest

from tests.support import mpi, stacks
from tests.support.device import fatbin

CUDA = 'accelerator = "cuda"\n'
OLD_CUDA = {"libcudart.so.11.0": ["cudaMalloc"]}
KERNELS = fatbin("sm_80")
TRIED = "try:\n    from . import {}\nexcept ImportError:\n    pass\n"


def run(root, source, matrix="", tier="static"):
    root.write("/app/main.py", source)
    return root.judge(matrix, tier, command="python3 /app/main.py")


def broken_kernels(root, package="kernels"):
    """A package for CUDA 11 beside a torch for CUDA 12."""
    stacks.torch(root)
    stacks.needing(root, OLD_CUDA, package)


def test_a_package_that_the_job_does_not_reach_is_left_alone(root, tier):
    broken_kernels(root)
    verdict = run(root, "import torch", tier=tier)
    verdict.is_clean()
    verdict.has("skip", "not-reached", "packages", "kernels")

    root.judge(tier=tier).only("fail", "library-missing", "libcudart.so.11.0")


@pytest.mark.parametrize(
    "source",
    [
        "import torch, kernels",
        "import torch\ndef main():\n    import kernels",
        "import torch\nMODEL = 'kernels.Model'",
    ],
)
def test_each_way_in_which_the_application_reaches_a_package(root, source):
    broken_kernels(root)
    run(root, source).has("fail", "library-missing", "libcudart.so.11.0")


@pytest.mark.parametrize(
    "how",
    [
        {"requires": ["kernels"]},
        {"requires": ['kernels; extra == "fast"']},
        {"source": "def attend():\n    from kernels import attention"},
    ],
)
def test_each_way_in_which_a_package_reaches_another(root, how):
    broken_kernels(root)
    root.package("models", **how)
    run(root, "import torch, models").only("fail", "library-missing", "libcudart.so.11.0")


def test_a_plugin_is_reached_through_its_entry_point(root):
    broken_kernels(root)
    root.package("server", requires=["torch"])
    run(root, "import server").is_clean()

    root.write("kernels-1.0.dist-info/entry_points.txt", "[server.plugins]\nfast = kernels\n")
    run(root, "import server").only("fail", "library-missing", "libcudart.so.11.0")


def test_a_framework_that_the_job_does_without_only_warns(root):
    stacks.torch(root, needs={"libcudnn.so.9": []})
    root.extension("solver/_C.abi3.so", source=KERNELS)
    root.package("solver", source="from . import _C")
    run(root, "import solver").only("warn", "library-missing", "libcudnn.so.9")

    # A job with no GPU code at all says nothing of what the cluster will run.
    run(root, "import json").only("fail", "library-missing", "libcudnn.so.9")


def test_a_library_that_an_import_needs_two_packages_down(root, tier):
    root.extension("imaging/core/_C.abi3.so", needs={"libGL.so.1": []})
    root.write("imaging/core/__init__.py", "from . import _C")
    root.package("imaging")
    root.package("detector", source="import imaging", requires=["imaging"])
    run(root, "import detector", tier=tier).is_clean()

    root.package("detector", source="import imaging.core", requires=["imaging"])
    run(root, "import detector", tier=tier).only("fail", "library-missing", "libGL.so.1")


def test_with_no_job_what_is_built_on_gpu_code_has_its_requirements_checked(root):
    stacks.torch(root)
    root.package("tokens", "0.15")
    root.package("linter", requires=["tokens>=1"])
    root.judge().is_clean()

    root.package("models", requires=["tokens>=1", 'torch; extra == "torch"'])
    root.judge().only("warn", "python-requirement", "models", "tokens>=1")


def test_an_extra_for_cuda_that_is_nearly_installed(root):
    parts = ["nvidia-runtime", "nvidia-jit", "nvidia-compiler"]
    root.package("arrays_cuda", requires=[f'{name}; extra == "cu12"' for name in parts])
    root.distribution(parts[0], "12.9")
    root.judge().is_clean()

    root.distribution(parts[1], "12.9")
    root.judge().only("warn", "python-requirement", "arrays-cuda", "nvidia-compiler")

    root.env["CUDA_VERSION"] = "12.9.1"
    root.judge().is_clean()


def test_a_gpu_build_that_is_required_and_absent(root):
    root.package("transfer", requires=["transfer-cu12"])
    root.judge().only("warn", "python-requirement", "transfer", "transfer-cu12")


def test_a_package_that_only_opens_the_driver_is_the_job(root):
    root.extension("sim/core.abi3.so", needs={"libX11.so.6": []}, text="libcuda.so")
    root.package("sim", source=TRIED.format("core"))
    root.judge().only("fail", "library-missing", "libX11.so.6")

    root.extension("sim/core.abi3.so", needs={"libX11.so.6": []})
    root.judge().is_clean()


def test_with_no_job_a_gpu_package_must_have_its_modules(root):
    root.extension("sim/core.abi3.so", source=KERNELS)
    root.package("sim", source="import colours")
    root.judge(tier="exec").only("fail", "python-import", "sim", "colours")

    root.package("sim", source="raise RuntimeError('no device')")
    root.judge(tier="exec").only("warn", "python-import", "sim")


def test_a_package_in_a_shared_namespace(root):
    for name in ("loader", "codec"):
        root.extension(f"vendor/{name}/_C.abi3.so", source=KERNELS)
        root.write(f"vendor/{name}/__init__.py", "from . import _C")
        root.distribution(f"vendor-{name}", "1.0", root.below(f"vendor/{name}"))
    root.extension("vendor/codec/_C.abi3.so", source=KERNELS, needs={"libavcodec.so.59": []})

    root.judge().only("fail", "library-missing", "libavcodec.so.59", "import vendor.codec")
    run(root, "import vendor.loader").is_clean()


def test_the_kernels_of_a_required_wheel_need_a_system_library(root):
    stacks.torch(root)
    for gpu in ("sm90", "sm100"):
        root.extension(f"ops/{gpu}/common.abi3.so", source=KERNELS, needs={"libnuma.so.9": []})
    root.extension("ops/flash.abi3.so", source=KERNELS)
    root.package("server", requires=["torch", "ops"])

    root.package("ops", source="def load():\n    find('common.*')")
    root.judge('imports = ["server"]').only("fail", "library-missing", "libnuma.so.9")

    root.package("ops", source="def load():\n    find('flash.*')")
    root.judge('imports = ["server"]').is_clean()


def test_an_adapter_to_a_framework_that_the_package_does_not_import(root):
    stacks.torch(root, exports=[stacks.CHECK_NEW])
    root.extension("clouds/core.abi3.so", source=KERNELS)
    root.library("clouds/torch_ops.so", needs={"libc10.so": [stacks.GET_TYPE]})

    root.package("clouds", source="from . import core")
    root.judge().only("warn", "torch-extension", "clouds")

    root.package("clouds", source="import torch\nfrom . import core")
    root.judge().only("fail", "torch-extension", "clouds")


class TestLostFiles:
    def install(self, root, *paths):
        stacks.torch(root)
        for path in paths:
            root.library(path, soname="unused.so")
        root.extension("server/main.abi3.so", source=KERNELS)
        root.write("server/__init__.py")
        root.distribution("server", "1.0", root.below("server"))

    def test_a_library_that_the_wheel_installed_is_gone(self, root):
        self.install(root, "server/attention/_fa3.abi3.so")
        root.judge().is_clean()

        root.at("server/attention/_fa3.abi3.so").unlink()
        root.judge().only("fail", "library-missing", "_fa3.abi3.so", "no longer exists")
        run(root, "import torch").is_clean()

    @pytest.mark.parametrize(
        "path", ["server/tests/helper.so", "server/libbackend_test.so", "server/libops_cuda118.so"]
    )
    def test_what_slimming_may_remove(self, root, path):
        self.install(root, path, "server/libops_cuda124.so")
        root.at(path).unlink()
        root.judge().is_clean()

    def test_a_build_for_one_gpu_is_missed_only_on_that_gpu(self, root):
        self.install(root, "server/sm90/ops.so", "server/sm80/ops.so")
        root.at("server/sm90/ops.so").unlink()
        root.judge().is_clean()
        root.judge('hosts.a = {gpu = "A100", driver = "550.54.14"}').is_clean()

        verdict = root.judge('hosts.h = {gpu = "H100", driver = "550.54.14"}')
        verdict.has("fail", "library-missing", "ops.so", "sm90")

        verdict = root.judge('hosts.a = {gpu = "A100"}\nhosts.h = {gpu = "H100"}')
        assert [found.host for found in verdict.report.findings if found.blocks()] == ["h"]

    def test_bundled_libraries_that_a_copy_left_out_are_one_finding(self, root):
        names = ["libz-6b38d87b.so.1", "libaws-17688c33.so.1"]
        paths = [f"loader.libs/{name}" for name in names]
        for path in [*paths, "loader.libs/libindirect-27ecb4eb.so.1"]:
            root.library(path)
        needs = {name: [] for name in names}
        root.extension("loader/_C.abi3.so", KERNELS, needs=needs, runpath="$ORIGIN/../loader.libs")
        root.write("loader/__init__.py", "from . import _C")
        root.distribution("loader", "1.0", [*root.below("loader"), *root.below("loader.libs")])
        root.judge().is_clean()

        for path in root.below("loader.libs"):
            root.at(path).unlink()
        subject = ", ".join(sorted(names))
        root.judge().only("fail", "library-missing", subject, "release of loader")


class TestLibrariesOpenedByName:
    CUBLAS = "nvidia/cublas/lib/libcublas.so.12"

    def install(self, root, names="libcublas.so.12", source=""):
        root.extension("speech/_ext.abi3.so", source=KERNELS, text=names)
        root.package("speech", source=source + TRIED.format("_ext"))

    def test_it_is_a_fault_only_where_a_gpu_is_meant(self, root):
        self.install(root)
        root.judge().is_clean()
        root.judge('accelerator = "none"').is_clean()
        root.judge(CUDA).only("fail", "library-missing", "libcublas.so.12", "opens libcublas")

        root.env["CUDA_VERSION"] = "12.4.1"
        root.judge().only("fail", "library-missing", "libcublas.so.12")

    def test_a_wheel_must_be_on_the_path_unless_the_package_looks_there(self, root):
        stacks.wheel(root, "nvidia-cublas-cu12", "12.4.5.8", self.CUBLAS)
        self.install(root)
        root.judge().only("fail", "library-missing", "libcublas.so.12", "LD_LIBRARY_PATH")

        self.install(root, source="WHEELS = 'nvidia/cublas/lib'\n")
        root.judge().is_clean()

        self.install(root)
        run(root, "import speech\nCDLL(site + '/nvidia/cublas/lib/libcublas.so.12')").is_clean()

        root.env["LD_LIBRARY_PATH"] = root.inside("nvidia/cublas/lib")
        root.judge().is_clean()

    def test_one_of_the_majors_that_it_tries_is_enough(self, root):
        root.library("/usr/lib/libcublas.so.12")
        self.install(root, r"libcublas.so.13\0libcublas.so.12")
        root.judge(CUDA).is_clean()

    def test_beside_a_frameworks_cuda_it_may_be_meant_for_the_cpu(self, root):
        stacks.torch(root)
        self.install(root)
        root.judge().only("warn", "library-missing", "libcublas.so.12", "may fail")

    def test_a_library_for_one_feature_may_be_absent(self, root):
        self.install(root, "libnppc.so.12")
        root.judge(CUDA).is_clean()

        root.library("/usr/lib/libnppc.so.13")
        root.judge(CUDA).only("warn", "library-missing", "libnppc.so.12")


class TestAccelerator:
    def test_a_job_with_no_code_for_it(self, root):
        root.extension("boost/core.abi3.so")
        root.write("boost/__init__.py", "from . import core")
        root.distribution("boost-cpu", "3.2", root.below("boost"))
        root.judge(CUDA).only("fail", "gpu-support", "job", "boost-cpu 3.2")
        run(root, "import boost", CUDA).only("fail", "gpu-support", "job")

        root.extension("boost/core.abi3.so", text="libcuda.so.1")
        run(root, "import boost", CUDA).is_clean()

    def test_gpu_code_that_the_job_does_not_reach_does_not_count(self, root):
        stacks.torch(root)
        root.package("webkit")
        run(root, "import webkit", CUDA).only("fail", "gpu-support", "job", "torch")
        run(root, "print('ready')", CUDA).only("warn", "gpu-support", "job")

    def test_python_code_that_drives_the_gpu_by_itself(self, root):
        root.write("tiny/runtime/ops_cuda.py", "driver = CDLL('libcuda.so.1')")
        root.package("tiny")
        assert run(root, "import tiny", CUDA).report.exit_status == 0

        root.package("frames", requires=['tiny; extra == "fast"'])
        run(root, "import frames", CUDA).only("fail", "gpu-support", "job")

    def test_a_base_image_has_no_job_to_fail(self, root):
        root.library("/usr/lib/libcudart.so.12", ["cudaMalloc"])
        stacks.needing(root, {}, "yaml")
        root.judge(CUDA).is_clean()

    def test_a_gpu_aware_mpi_is_a_base_if_it_is_asked_for(self, root):
        mpi.openmpi(root, "/usr", "4.1.6", cuda=True)
        stacks.needing(root, {}, "yaml")
        root.judge(CUDA).has("fail", "gpu-support", "job")
        root.judge(CUDA + "[mpi]\ngpu_aware = true").is_clean()

    def test_a_framework_for_the_cpu_that_helps_a_gpu_package(self, root):
        root.extension("onnxruntime/capi/onnxruntime_pybind11_state.abi3.so")
        root.package("onnxruntime")
        root.package("whisper", requires=["onnxruntime", "speech"])
        root.extension("speech/_ext.abi3.so", source=KERNELS)
        root.package("speech", source="from . import _ext")
        root.judge(CUDA).is_clean()
        root.judge(CUDA + 'imports = ["onnxruntime"]').only("fail", "gpu-support", "onnxruntime")

        root.extension("speech/_ext.abi3.so")
        root.judge(CUDA).only("fail", "gpu-support", "onnxruntime")

    def test_a_silent_fall_back_to_the_cpu(self, root):
        stacks.cudart(root)
        root.extension("onnxruntime/capi/onnxruntime_pybind11_state.abi3.so")
        provider = "onnxruntime/capi/libonnxruntime_providers_cuda.so"
        root.library(provider, needs={"libcudart.so.12": ["cudaMalloc"]})
        root.package("onnxruntime", source="def preload_dlls(): ...")

        root.judge().only("warn", "library-preload", "onnxruntime")
        root.judge(CUDA).only("fail", "library-preload", "onnxruntime", "--command")
        run(root, "import onnxruntime", CUDA).only("fail", "library-preload", "onnxruntime")
        run(root, "import onnxruntime\nonnxruntime.preload_dlls()", CUDA).is_clean()


def test_an_unmet_requirement_below_a_failed_import_is_its_suspect(root):
    root.package("transport", requires=["wire>=2"])
    root.package("wire", "1.0")
    root.package("engine", source="raise RuntimeError('too old')", requires=["transport"])

    verdict = root.judge('imports = ["engine"]', tier="exec")
    verdict.has("fail", "python-import", "engine", "transport requires wire>=2", "pip install")

    root.package("engine", source="raise RuntimeError('too old')")
    failure = root.judge('imports = ["engine", "transport"]', tier="exec").has(
        "fail", "python-import", "engine"
    )
    assert "wire" not in failure.fix


@pytest.mark.parametrize(
    ("error", "requires", "outcome"),
    [
        ("ImportError('wire 1 is too old')", ["transport"], "fail"),
        ("ImportError('wire 1 is too old')", [], "warn"),
        ("ImportError('no GPU was found')", ["transport"], "warn"),
        ("RuntimeError('cannot start')", ["transport"], "warn"),
    ],
)
def test_with_no_job_an_import_fails_only_if_a_requirement_is_unmet(root, error, requires, outcome):
    root.package("transport", requires=["libwire>=2"])
    root.extension("engine/_C.abi3.so", KERNELS)
    root.package("engine", source=f"raise {error}", requires=requires)

    root.judge(tier="exec").has(outcome, "python-import", "engine")


def test_with_no_job_the_import_tells_whether_an_unmet_requirement_matters(root):
    stacks.torch(root)
    root.package("models", "1.10")
    refusal = "import models\nraise ImportError('models is too old')"

    root.package("trainer", source=refusal, requires=["torch", "models >=1.0,<2"])
    root.judge(tier="exec").is_clean()

    root.package("trainer", source="import models", requires=["torch", "models (>=2.0)"])
    root.judge(tier="exec").only("warn", "python-requirement", "trainer")

    root.package("trainer", source=refusal, requires=["torch", "models[all]>=2.0"])
    root.judge(tier="exec").only("fail", "python-requirement", "trainer", "import trainer fails")


def test_an_adapter_that_its_package_opens_a_framework_for(root):
    root.extension("core/_bridge.abi3.so", KERNELS, uses=["aoti_torch_get_dim"])
    root.package("core", source="def to_tensor():\n    from . import _bridge")
    root.judge('imports = ["core"]').has("fail", "symbol-missing", "_bridge.abi3.so")

    root.extension("core/_device.abi3.so", KERNELS)
    root.judge('imports = ["core"]').is_clean()
