"""Packages that choose their real code only once the stand-in shows them a GPU."""

import textwrap

import psutil
import pytest

from envcheck.report import junit
from tests.support import stacks
from tests.support.device import fatbin
from tests.support.roots import Root

DECLARED = 'imports = ["kernels"]\n'
H100 = 'hosts.h100 = {gpu = "H100", driver = "580.65.06"}\n'
A100 = 'hosts.a100 = {gpu = "A100", driver = "550.54.14"}\n'

# The end of a package, which calls its `on_gpu` with the compute capability of a GPU that it sees
ASKS_THE_DRIVER = """
import ctypes
try:
    driver = ctypes.CDLL("libcuda.so.1")
except OSError:
    pass
else:
    major, minor = ctypes.c_int(), ctypes.c_int()
    assert driver.cuInit(0) == 0
    assert driver.cuDeviceComputeCapability(ctypes.byref(major), ctypes.byref(minor), 0) == 0
    on_gpu(major.value * 10 + minor.value)
"""


@pytest.fixture
def root(tmp_path):
    root = Root(tmp_path)
    stacks.torch(root)
    return root


def install(root, on_gpu):
    """Install `kernels`, which runs this code only where there is a GPU."""
    body = textwrap.indent(textwrap.dedent(on_gpu), "    ")
    source = f"import importlib, os, subprocess, torch\ndef on_gpu(sm):\n{body}\n{ASKS_THE_DRIVER}"
    root.package("kernels", source=source, requires=["torch"])


def rehearse(root, matrix=DECLARED, **options):
    return root.judge(matrix, tier="exec", **options)


def test_a_sound_job_is_rehearsed_on_a_typical_gpu(root):
    root.extension("kernels/_late.abi3.so", fatbin("sm_90"))
    install(root, "assert sm == 90")

    verdict = rehearse(root)
    verdict.is_clean()
    passed = verdict.has("pass", "rehearsal", "H100 with driver 580.65.06", "_late.abi3.so")
    assert passed.basis == "rehearsal"
    assert verdict.has("pass", "python-import", "kernels").basis == "run"


def test_a_job_without_cuda_is_not_rehearsed(tmp_path):
    root = Root(tmp_path)
    stacks.torch(root, cuda=None)
    install(root, "import gone")

    verdict = rehearse(root)
    verdict.is_clean()
    assert verdict.facts.rehearsal is None


def test_it_can_be_turned_off(root):
    install(root, "import gone")
    verdict = rehearse(root, rehearses=False)
    verdict.is_clean()
    verdict.has("skip", "rehearsal", "job", "turned off")


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("import gone", ["no module gone"]),
        ("try: import gone\nexcept ImportError as error: raise ValueError from error", ["gone"]),
        ("subprocess.check_call('nvcc -V', shell=True)", ["nvcc", "not on PATH"]),
        ("subprocess.run(['/usr/local/cuda/bin/nvcc', '-V'])", ["nvcc", "does not exist", "devel"]),
    ],
)
def test_what_only_the_gpu_path_lacks(root, code, words):
    install(root, code)
    verdict = rehearse(root)
    verdict.only("fail", "rehearsal", "kernels", "once it sees a GPU", *words)
    assert "basis    run with a pretended GPU" in junit.render(verdict.report)


@pytest.mark.parametrize(
    "code",
    [
        "raise RuntimeError('CUDA error: operation not supported')",
        "subprocess.run(['nvidia-smi'])",
        "ctypes.CDLL('libnvidia-encode.so.1')",
        "ctypes.CDLL('/usr/lib/x86_64-linux-gnu/libcuda.so.1')",
        "try: ctypes.CDLL('libfast.so.1')\nexcept OSError: raise RuntimeError('not supported')",
        "try: subprocess.run('nvidia-smi')\nexcept OSError: subprocess.run('lspci')",
        "try: raise RuntimeError('not supported')\nexcept RuntimeError: import cpu_fallback",
        "os.abort()",
    ],
)
def test_needing_a_real_gpu_is_no_fault(root, code):
    install(root, code)
    verdict = rehearse(root, DECLARED + H100 + A100)
    verdict.only("unknown", "rehearsal", "kernels", "real GPU")
    assert verdict.report.exit_status == 0


@pytest.mark.integration
def test_a_hang_costs_one_unknown_and_leaves_no_process(root):
    install(root, "subprocess.run(['sleep', '987.654'])")
    verdict = rehearse(root, DECLARED + H100 + A100, timeout=3)
    verdict.only("unknown", "rehearsal", "kernels", "no answer in 3 s")

    commands = [process.info["cmdline"] for process in psutil.process_iter(["cmdline"])]
    assert ["sleep", "987.654"] not in commands


@pytest.mark.integration
def test_what_stops_one_import_hides_no_other_fault(root):
    root.package("aborts", source=f"import os\ndef on_gpu(sm): os.abort()\n{ASKS_THE_DRIVER}")
    install(root, "subprocess.run(['sleep', '60']) if sm == 90 else __import__('gone')")

    verdict = rehearse(root, 'imports = ["aborts", "kernels"]\n' + H100 + A100, timeout=4)
    verdict.has("unknown", "rehearsal", "aborts")
    assert verdict.hosts()["a100"] == ["fail rehearsal"]


def test_a_job_that_hides_its_gpus_is_not_rehearsed(root):
    install(root, "import gone")
    root.env["CUDA_VISIBLE_DEVICES"] = ""
    waiver = '[[waive]]\nrule = "rehearsal"\nreason = "it needs a GPU"\n'

    verdict = rehearse(root, DECLARED + waiver)
    verdict.is_clean()
    verdict.has("skip", "rehearsal", "job", "CUDA_VISIBLE_DEVICES")


def test_a_package_may_fork_and_ignore_its_children(root):
    root.extension("kernels/_late.abi3.so", fatbin("sm_90"))
    install(root, "import signal\nif os.fork(): os.wait()\nsignal.signal(17, signal.SIG_IGN)")
    rehearse(root, timeout=10).has("pass", "rehearsal", "H100 with driver 580.65.06", "_late")


def test_each_architecture_gets_its_own_verdict(root):
    root.library("/usr/lib/libhopper.so.1", ["warp"])
    root.library("/opt/kernels/sm90/libops.so", needs={"libhopper.so.1": ["warp"]})
    install(root, "if sm == 90: ctypes.CDLL('/opt/kernels/sm90/libops.so')")
    rehearse(root, DECLARED + H100 + A100).is_clean()

    root.at("/usr/lib/libhopper.so.1").unlink()
    verdict = rehearse(root, DECLARED + H100 + A100)
    assert verdict.hosts() == {"h100": ["fail library-missing"], "a100": []}
    assert verdict.has("fail", "library-missing", "libhopper.so.1").basis == "rehearsal"

    # Nothing says that the job ever meets an H100.
    assert rehearse(root).report.exit_status == 0


class TestHiddenFailures:
    PLUGIN = "/opt/engine/plugins/libCuda.so"

    def test_a_plugin_that_native_code_opens(self, root):
        root.library("/usr/lib/libcufft.so.11", ["cufftPlan1d"])
        root.library(self.PLUGIN, needs={"libcufft.so.11": ["cufftPlan1d"]})
        opener = (
            f'void *dlopen(const char *, int); void load(void) {{ dlopen("{self.PLUGIN}", 2); }}'
        )
        root.library("/usr/lib/libengine.so.1", source=opener)
        install(root, "ctypes.CDLL('libengine.so.1').load()")
        rehearse(root).is_clean()

        root.at("/usr/lib/libcufft.so.11").unlink()
        rehearse(root).only("fail", "library-missing", "libcufft.so.11", "libCuda.so", "as on")

    def test_a_variant_that_loads_excuses_the_rest(self, root):
        root.library("/opt/k/libk_cuda130.so", needs={"libcudart.so.13": ["cudaMalloc"]})
        root.library("/opt/k/libk_cuda124.so")
        code = """
            for release in (130, 124):
                try:
                    ctypes.CDLL(f"/opt/k/libk_cuda{release}.so")
                except OSError:
                    pass
        """
        install(root, code)

        verdict = rehearse(root)
        verdict.is_clean()
        (run,) = verdict.facts.rehearsal.runs
        assert "/opt/k/libk_cuda130.so" in [attempt.name for attempt in run.hidden]

    def test_a_build_that_is_only_logged_as_absent(self, root):
        root.library("kernels/libkernels_cuda121.so", source=fatbin("sm_90"))
        code = """
            release = os.environ.get("KERNELS_CUDA_VERSION") or torch.version.cuda.replace(".", "")
            path = f"{__path__[0]}/libkernels_cuda{release}.so"
            ctypes.CDLL(path) if os.path.exists(path) else os.write(2, path.encode())
        """
        install(root, "import torch.version\n" + textwrap.dedent(code))
        words = ["libkernels_cuda124.so", "libkernels_cuda121.so", "KERNELS_CUDA_VERSION"]
        rehearse(root).only("fail", "rehearsal", "kernels", *words)

        root.env["KERNELS_CUDA_VERSION"] = "121"
        rehearse(root).is_clean()

    def test_modules_and_programs_are_recorded(self, root):
        code = """
            for attempt, name in ((importlib.import_module, "apex"), (subprocess.run, "ninja")):
                try:
                    attempt(name)
                except (ImportError, OSError):
                    pass
        """
        install(root, code)

        verdict = rehearse(root)
        verdict.is_clean()
        hidden = {(item.kind, item.name) for item in verdict.facts.rehearsal.runs[0].hidden}
        assert hidden >= {("module", "apex"), ("program", "ninja")}


def test_a_statement_of_the_application_is_rehearsed(root):
    root.write("server/engine.py", f"def on_gpu(sm):\n    import gone\n{ASKS_THE_DRIVER}")
    lazy = (
        "import importlib\ndef __getattr__(name):\n    if name != 'Engine': raise AttributeError\n"
    )
    root.package("server", source=f"{lazy}    return importlib.import_module('server.engine')")
    root.write("/app/main.py", "import torch\nfrom server import Engine")

    verdict = rehearse(root, '[job]\ncommand = "python3 /app/main.py"')
    verdict.only("fail", "rehearsal", "server", "from server import Engine", "no module gone")


def test_a_fault_that_shows_without_a_gpu_is_reported_once(root):
    root.package("kernels", source="import torch, gone")
    rehearse(root).only("fail", "python-import", "kernels")


def test_a_framework_is_asked_what_it_loads(tmp_path):
    root = Root(tmp_path)
    asks = "import types\nbackends = types.SimpleNamespace(cudnn=types.SimpleNamespace(version=%s))"

    stacks.torch(root, source=asks % "lambda: 90100")
    rehearse(root, "").has("pass", "rehearsal", "H100 with driver 580.65.06", "cuDNN = 90100")

    refuses = "def refuse(): raise RuntimeError('cuDNN version incompatibility: (9, 1)')\n"
    stacks.torch(root, source=refuses + asks % "refuse")
    rehearse(root, "").only("fail", "rehearsal", "torch", "refuses", "(9, 1)")
