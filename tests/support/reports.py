"""Reports with something of everything in them, and the text that they must keep as text."""

from dataclasses import replace

from envcheck import matrix as matrices
from envcheck.core.findings import Finding, Outcome, line, parse_line
from envcheck.model.report import InspectedTarget, Report
from envcheck.run.options import Options
from envcheck.run.pipeline import validate
from tests.support import rocm, stacks
from tests.support.device import bundle, fatbin

HOSTS = ("gpu=V100,driver=535.104.05", "gpu=A100,driver=535.104.05", "gpu=B200,driver=580.65.06")
# Fit for a file name: it has no slash.
HOSTILE = (
    "\x1b[2J<script>alert(1)<img src=x onerror=alert(1)>\"'&amp;]]>\n"
    "# @octocat #1 [a](b) www.example.com "
    "**b** `c` \\| ``` :x: $x$ \u202e\udcff[[ATTACHMENT|x]]{{7*7}}"
)
SHOWN = HOSTILE.encode("unicode_escape").decode().replace("\\\\|", "\\|")


def nvidia(root):
    """Its NCCL is shadowed, and its libraries cover different GPUs."""
    stacks.torch(root, device=fatbin("sm_75", "sm_80", "sm_86", "sm_90", "compute_90:8.4"))
    stacks.nccl(root, "/opt/conda/lib/libnccl.so.2", "2.14.3")
    root.extension(
        "flash_attn/_kernels.abi3.so",
        fatbin("sm_80", "sm_90a"),
        needs={"libcudart.so.12": ["cudaMalloc"]},
    )
    root.package("flash_attn", "2.7.4", "import torch")
    root.env["LD_LIBRARY_PATH"] = "/usr/local/nvidia/lib64:/opt/conda/lib"
    return root


def amd(root):
    rocm.runtime(root)
    rocm.rocblas(root, "gfx90a", "gfx942")
    rocm.rccl(root, "gfx90a:xnack+", "gfx942", "gfx11-generic")
    rocm.torch(root, bundle("gfx908", "gfx90a", "gfx942"), ["librocblas.so.4", "librccl.so.1"])
    return root


def judged(root, name, hosts=HOSTS):
    """A report that calls the root `name`, and its matrix."""
    options = Options(hosts=hosts, env=root.env)
    matrix = options.load_matrix()
    report = validate([str(root.folder)], options, matrix, lambda step: None)
    findings = tuple(replace(found, target=name) for found in report.findings)
    return Report(
        (replace(report.targets[0], name=name, id="sha256:" + "3f9a" * 16),), findings
    ), matrix


def cluster(report, size, odd=()):
    """Nodes that have the report's passes.

    Those in `odd` have a failure each of their own, and the last is down.
    """
    facts, passes = (
        report.targets[0].facts,
        [f for f in report.findings if f.outcome is Outcome.PASS and not f.host],
    )
    targets, findings = [], []
    for number in range(1, size):
        name = f"slurm://n{number}"
        targets.append(InspectedTarget(name, None, facts, group="slurm://gpu"))
        findings += [replace(found, target=name) for found in passes]
        if number in odd:
            message = f"GPU {number % 8} has {number} uncorrected ECC errors."
            findings.append(
                Finding(
                    "gpu-health", "GPU", Outcome.FAIL, message, (), "Drain the node.", target=name
                )
            )
    down = f"slurm://n{size}"
    targets.append(InspectedTarget(down, None, None, group="slurm://gpu", error="it is down"))
    findings.append(
        Finding("target-error", down, Outcome.UNKNOWN, "It is down.", (), "Resume it.", True, down)
    )
    return Report(tuple(targets), tuple(findings)), matrices.Matrix()


def saying(text, outcome=Outcome.FAIL):
    """A report with `text` wherever a target or a user can put any."""
    found = Finding(
        "library-missing",
        text,
        outcome,
        text,
        (line("loads", text), parse_line(text)),
        text,
        target=text,
        host=text,
    )
    return Report(
        (InspectedTarget(text, text, None, (text,)), InspectedTarget("other", None, None)), (found,)
    )
