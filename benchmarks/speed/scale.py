"""Ten times the files and libraries: as more environments, and as more packages in the job's."""

import tempfile
from pathlib import Path

from benchmarks.speed import inputs
from benchmarks.speed.rows import validating
from benchmarks.speed.table import Result, Verdict
from benchmarks.speed.timing import in_turns
from tests.support import stacks
from tests.support.device import fatbin
from tests.support.files import Files
from tests.support.images import run
from tests.support.roots import Root

PACKAGES, MODULES = 200, 20
_MODEL = "pkg00000"  # every package's name has this length, so a copy needs no compiler


def scale() -> Result:
    pairs = {
        "torch roots": {1: inputs.root(), 10: inputs.kept("ten-roots", _ten_roots)},
        "CUDA extensions": {count: _extensions(count) for count in (PACKAGES, 10 * PACKAGES)},
    }
    verdicts, costs = [], {}
    for what, roots in pairs.items():
        measured = in_turns(
            [validating(f"`static`, {what}: {count:,}", root) for count, root in roots.items()], 3
        )
        small, large = measured.values()
        time, memory = large.wall / small.wall, large.megabytes / small.megabytes
        target, figures = (
            "at most 10 times the time and memory",
            f"{time:.1f} and {memory:.1f} times",
        )
        verdicts.append(Verdict(f"Ten times the {what}", target, figures, max(time, memory) <= 10))
        costs.update(measured)
    return Result(verdicts, costs)


def _ten_roots(folder: Path) -> None:
    inputs.copy_of_root(folder)
    for number in range(1, 10):
        run("cp", "-al", inputs.root(), folder / f"opt/env{number}")


def _extensions(count: int) -> Path:
    """Each package is an entry point, with an extension, a library of its own and device code."""

    def make(folder: Path) -> None:
        folder.mkdir()
        root = Root(folder)
        stacks.torch(root)
        model = _model_package()
        for number in range(count):
            name = f"pkg{number:05}"
            for path, content in model.items():
                root.write(
                    path.replace(_MODEL, name), content.replace(_MODEL.encode(), name.encode())
                )
            root.package(
                name, source="import torch\nfrom . import _native\n", requires=["torch>=2"]
            )

    return inputs.kept(f"extensions-{count}", make) / "root"


def _model_package() -> dict[str, bytes]:
    with tempfile.TemporaryDirectory() as scratch:
        files = Files(scratch, "/")
        library, cudart = f"lib{_MODEL}.so.1", {"libcudart.so.12": ["cudaMalloc"]}
        files.library(
            f"{_MODEL}/{library}", ["launch"], needs=cudart, source=fatbin("sm_80", "sm_90")
        )
        needs = {library: ["launch"], "libc10.so": [stacks.GET_TYPE], **cudart}
        files.extension(f"{_MODEL}/_native.abi3.so", needs=needs, runpath="$ORIGIN")
        for number in range(MODULES):
            files.write(f"{_MODEL}/module{number}.py")
        return {path: files.at(path).read_bytes() for path in files.below(_MODEL)}
