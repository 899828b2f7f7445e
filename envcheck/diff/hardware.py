"""What the two targets need of a machine: the driver, and the GPUs that they have code for."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from envcheck.core.findings import format_line
from envcheck.core.version import numbers
from envcheck.diff.model import Change, Unseen
from envcheck.diff.sides import Compared, Pair, Side
from envcheck.model.nvidia.architecture import vendor_floor
from envcheck.model.nvidia.toolkits import toolkit_of, uses
from envcheck.model.rocm.kernels import loaded_kernels
from envcheck.model.stacks import device_code
from envcheck.model.wording import base, listed


class _Code(NamedTuple):
    targets: frozenset[str]
    unknown: str


_DRIVER_SUBJECT = "cuda"  # of the findings about a host's driver


def driver(pair: Pair) -> Compared:
    old, new = (next(iter(uses(side.case)), None) for side in pair)
    if pair.other_jobs or old is None or new is None:
        return
    was, now = toolkit_of(pair.before.case, old.version), toolkit_of(pair.after.case, new.version)
    if was is None or now is None:
        if old.version != new.version:
            yield Unseen(
                "the lowest driver",
                f"{(new if was else old).clause}, which is not in envcheck's table",
            )
        return
    if was.floor != now.floor:
        details = (format_line("was", old.clause), format_line("now", new.clause))
        lower = numbers(now.floor) < numbers(was.floor)
        yield Change(
            "driver",
            "lowest driver",
            was.floor,
            now.floor,
            details,
            (_DRIVER_SUBJECT,),
            routine=lower,
        )
    (before, _, _), (after, _, why) = (vendor_floor(side.case) for side in pair)
    if before and after and before != after:
        subject = "lowest GPU of NVIDIA's libraries"
        yield Change(
            "gpu",
            subject,
            f"sm_{before}",
            f"sm_{after}",
            (format_line("now", why),),
            routine=after < before,
        )


def machine(pair: Pair) -> Compared:
    """Of two live targets. An image has no driver or GPU of its own."""
    old, new = map(_machine, pair)
    for subject in (
        subject for subject in old if old[subject] and new[subject] not in ("", old[subject])
    ):
        yield Change(
            "driver",
            subject,
            old[subject],
            new[subject],
            clues=(_DRIVER_SUBJECT, *new[subject].split(", ")),
        )


def _machine(side: Side) -> dict[str, str]:
    nvidia, rocm = side.facts.nvidia, side.facts.rocm
    gpus = {*(nvidia.models if nvidia else ()), *(rocm.node_targets if rocm else ())}
    return {
        "kernel driver": nvidia.kernel_driver if nvidia else "",
        "GPUs": ", ".join(sorted(gpus)),
    }


def coverage(pair: Pair) -> Compared:
    """Library by library, since a GPU is lost as soon as one of them lacks it."""
    if pair.other_jobs:
        return
    old, new = (dict(_code(side)) for side in pair)
    groups: dict[tuple[str, frozenset[str], frozenset[str]], list[str]] = {}
    for (owner, file), was in old.items():
        now = new.get((owner, file), was)
        if was.targets != now.targets and (was.unknown or now.unknown):
            yield Unseen(f"the GPU code of {file}", was.unknown or now.unknown)
        elif was.targets != now.targets:
            groups.setdefault((owner, was.targets, now.targets), []).append(file)
    for (owner, before, after), files in groups.items():
        moves = (("loses", before - after), ("gains", after - before))
        details = (
            *(format_line(verb, _spelt(targets)) for verb, targets in moves if targets),
            format_line("in", listed(files)),
        )
        yield Change(
            "gpu",
            owner,
            _spelt(before),
            _spelt(after),
            details,
            tuple(files),
            routine=before < after,
        )
    for side in (side for side in pair if side.facts.device is None and (old or new)):
        yield Unseen("GPU coverage", f"the facts of {side.name} do not cover it")


def _code(side: Side) -> Iterator[tuple[tuple[str, str], _Code]]:
    """By owner, and by the name of the file up to its version or ABI tag."""
    for owned in device_code(side.case, "cuda"):
        runnable = (code for code in owned.code.code if code.kind != "lto")
        targets = frozenset(
            f"PTX {code.target}" if code.kind == "ptx" else code.target for code in runnable
        )
        yield (owned.owner, _stem(owned.code.path)), _Code(targets, owned.code.unknown)
    for kernels in loaded_kernels(side.case):
        file = _stem(kernels.path) + ("'s Tensile files" if kernels.tensile else "")
        yield (kernels.subject, file), _Code(frozenset(map(str, kernels.code)), kernels.unknown)


def _stem(path: str) -> str:
    return base(path).partition(".")[0]


def _spelt(targets: Iterable[str]) -> str:
    ordered = sorted(
        targets, key=lambda each: (each.startswith("PTX"), numbers(each.partition("_")[2]), each)
    )
    return ", ".join(ordered) or "no code"
