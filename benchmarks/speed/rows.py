"""Each tier and kind of target, against the plain command that it must keep up with."""

import sys
import tempfile
from pathlib import Path

from benchmarks.speed import inputs
from benchmarks.speed.inputs import IMPORTS
from benchmarks.speed.table import Result, Verdict
from benchmarks.speed.timing import Command, envcheck, in_turns, once, sandbox
from tests.support.doubles import management
from tests.support.images import run

HOST = "--host=gpu=H100,driver=580.65.06"
PASSES = r"^PASS  (\d+ (pass|skip)(, )?)+$"
DRIVER = {
    "LD_LIBRARY_PATH": "/tmp/driver",
    "DOUBLE_NVML_DRIVER": "580.65.06",
    "DOUBLE_NVML_CUDA": "13000",
}


def validating(
    label: str, target: str | Path, tier: str = "static", says: str = "", host: str = HOST
) -> Command:
    argv = envcheck(
        "validate", target, "--tier", tier, host, "--strict", *["--verbose"] * bool(says)
    )
    return Command(label, argv, f"(?s){says}.*{PASSES}")


def static() -> Result:
    root = inputs.root()
    names = run(
        "find",
        root,
        "-type",
        "f",
        "(",
        "-name",
        "*.so",
        "-o",
        "-name",
        "*.so.*",
        ")",
        "-printf",
        "/%P\n",
    )
    libraries = [name for name in names.splitlines() if _is_elf(root / name[1:])]
    with tempfile.NamedTemporaryFile("w") as listing:
        print(*libraries, sep="\n", file=listing, flush=True)
        each = [
            "xargs",
            "--arg-file=/tmp/list",
            "--delimiter=\n",
            "--max-procs=2",
            "--max-args=16",
            "ldd",
            "-r",
        ]
        argv = [*sandbox(root, binds={"/tmp/list": Path(listing.name)}), *each]
        # 123 says that ldd refused some file.
        ldd = Command(
            f"`ldd -r` on {len(libraries)} libraries", argv, "libtorch_cpu.so =>", (0, 123)
        )
        costs = in_turns([validating("`static`, directory", root), ldd], 5)
    ours, theirs = costs.values()
    work = "Tier `static`, one host"
    ratio = ours.wall / theirs.wall
    return Result(
        [
            Verdict(
                work, "at most 0.6 of the time of `ldd -r`", f"{ratio:.2f} of it", ratio <= 0.6
            ),
            Verdict(work, "under 150 MB", f"{ours.megabytes:.0f} MB", ours.megabytes < 150),
        ],
        costs,
    )


def image() -> Result:
    name = inputs.image()
    empty = Command(
        "`docker run`, doing nothing", ["docker", "run", "--rm", "--network=none", name, "true"]
    )
    commands = [
        validating("`static`, image", name),
        validating("`static`, directory, beside it", inputs.root()),
        empty,
    ]
    costs = in_turns(commands, 5)
    in_docker, directory, _ = costs.values()
    more = in_docker.wall - directory.wall
    verdict = Verdict(
        "Tier `static`, Docker image",
        "at most 1.5 s over the directory",
        f"{more:+.2f} s",
        more <= 1.5,
    )
    return Result([verdict], costs)


def execute() -> Result:
    root = inputs.root()
    imports = Command(f"`import {IMPORTS}`", [*sandbox(root), "python3", "-c", f"import {IMPORTS}"])
    ours = validating("`exec`, directory", root, "exec", "Rehearsed as on H100")
    costs = in_turns(
        [ours, imports, validating("`static`, directory, beside them", root)], 3, [ours]
    )

    whole, plain, reading = costs.values()
    ratio = (whole.wall - reading.wall) / plain.wall
    target = "at most twice the plain imports, plus `static`"
    return Result([Verdict("Tier `exec`", target, f"{ratio:.2f} times", ratio <= 2)], costs)


def hosts() -> Result:
    """Two hosts of two architectures, against twenty of the same two with ten drivers."""
    root = inputs.root()
    drivers = [f"{branch}.{minor}.06" for branch in (595, 610) for minor in range(60, 65)]

    commands = []
    for count in (1, len(drivers)):
        specs = [
            f"gpu={gpu},driver={driver}" for gpu in ("A100", "H100") for driver in drivers[:count]
        ]
        argv = envcheck(
            "validate", root, "--tier=exec", *(f"--host={spec}" for spec in specs), "-v"
        )
        commands.append(Command(f"`exec`, {len(specs)} hosts", argv, f"(?s)as on A100.*{PASSES}"))

    costs = in_turns(commands, 3, commands[:1])
    two, twenty = costs.values()
    ratio = twenty.wall / two.wall
    target = "at most 1.2 times the time of two"
    return Result([Verdict("Twenty hosts", target, f"{ratio:.2f} times", ratio <= 1.2)], costs)


def archive() -> Result:
    path = inputs.archive()
    ours = validating(f"`static`, archive of {path.stat().st_size / 1e9:.1f} GB", path)
    syft = Command("syft, same archive", inputs.syft(f"docker-archive:{path}"), r"^torchvision +\d")
    costs = in_turns([ours, syft], 2, [ours])
    own, theirs = costs.values()
    work, ratio = "Tier `static`, archive", theirs.wall / own.wall
    return Result(
        [
            Verdict(work, "at least 3 times faster than syft", f"{ratio:.1f} times", ratio >= 3),
            Verdict(work, "under 500 MB", f"{own.megabytes:.0f} MB", own.megabytes < 500),
        ],
        costs,
    )


def health() -> Result:
    with tempfile.TemporaryDirectory() as scratch:
        management.nvml(scratch)
        once(Command("bundle", envcheck("bundle", "-o", Path(scratch, "envcheck.pyz"))))
        python = [
            *sandbox(inputs.root(), {**DRIVER, "DOUBLE_GPUS": "8"}, {"/tmp/driver": Path(scratch)}),
            "python3",
        ]
        check = Command(
            "`envcheck.pyz health`",
            [*python, "/tmp/driver/envcheck.pyz", "health"],
            "^healthy: 8 x",
        )
        costs = in_turns([check, Command("`import torch`", [*python, "-c", "import torch"])], 5)
    ours, torch = costs.values()
    ratio = torch.wall / ours.wall
    return Result(
        [
            Verdict(
                "`health`",
                "at least 10 times faster than `import torch`",
                f"{ratio:.1f} times",
                ratio >= 10,
            ),
            Verdict("`health`", "under 40 MB", f"{ours.megabytes:.0f} MB", ours.megabytes < 40),
        ],
        costs,
    )


def fleet() -> Result:
    done = once(Command("fleet", [sys.executable, "-m", "benchmarks.fleet"], "^1000 nodes", (0, 1)))
    verdict = Verdict(
        "Ten times the nodes", "at most 15 times the time and memory", "see below", not done.status
    )
    return Result([verdict], details=f"```\n{done.output}```")


def _is_elf(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"
