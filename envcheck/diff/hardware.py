"""Compares what the targets need of a machine: the driver, and the GPUs that they have code for."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from envcheck.core.findings import format_line
from envcheck.core.version import version_numbers
from envcheck.diff.model import Change, NotCompared
from envcheck.diff.sides import ComparisonResults, Pair, Side, find_changed_values
from envcheck.model.nvidia.architecture import vendor_floor
from envcheck.model.nvidia.cuda_uses import find_cuda_uses
from envcheck.model.nvidia.toolkits import toolkit_of
from envcheck.model.rocm.kernels import loaded_kernels
from envcheck.model.stacks import loaded_device_code
from envcheck.model.wording import base_name, format_list

_DRIVER_SUBJECT = "cuda"  # of the findings about a host's driver


class _GpuCode(NamedTuple):
    """The GPU code in one file."""

    targets: frozenset[str]  # such as sm_90, PTX sm_90 and gfx942
    unknown: str  # why the targets may be incomplete


class _CoverageChange(NamedTuple):
    owner: str
    old_targets: frozenset[str]
    new_targets: frozenset[str]


def compare_cuda_requirements(pair: Pair) -> ComparisonResults:
    """Compare the lowest driver and the lowest GPU that each target's CUDA works with."""
    old_uses = find_cuda_uses(pair.before.case)
    new_uses = find_cuda_uses(pair.after.case)
    if pair.has_one_sided_search_paths or not old_uses or not new_uses:
        return

    old_use = old_uses[0]
    new_use = new_uses[0]
    old_toolkit = toolkit_of(pair.before.case, old_use.version)
    new_toolkit = toolkit_of(pair.after.case, new_use.version)

    if old_toolkit is None or new_toolkit is None:
        if old_use.version != new_use.version:
            unlisted = old_use if old_toolkit is None else new_use
            reason = f"{unlisted.clause}, which is not in envcheck's table"
            yield NotCompared("the lowest driver", reason)
        return

    if old_toolkit.floor != new_toolkit.floor:
        yield Change(
            topic="driver",
            subject="lowest driver",
            before=old_toolkit.floor,
            after=new_toolkit.floor,
            details=(format_line("was", old_use.clause), format_line("now", new_use.clause)),
            related_names=(_DRIVER_SUBJECT,),
            is_routine=version_numbers(new_toolkit.floor) < version_numbers(old_toolkit.floor),
        )

    yield from _compare_lowest_gpus(pair)


def compare_machines(pair: Pair) -> ComparisonResults:
    """Compare the drivers and GPUs of two live targets. An image has none of its own."""
    old = _describe_machine(pair.before)
    new = _describe_machine(pair.after)

    for subject in find_changed_values(old, new):
        yield Change(
            topic="driver",
            subject=subject,
            before=old[subject],
            after=new[subject],
            related_names=(_DRIVER_SUBJECT, *new[subject].split(", ")),
        )


def compare_gpu_coverage(pair: Pair) -> ComparisonResults:
    """Compare the GPU code library by library, since a GPU is lost as soon as one lacks it."""
    if pair.has_one_sided_search_paths:
        return

    old_code = _index_gpu_code(pair.before)
    new_code = _index_gpu_code(pair.after)

    files_by_change: dict[_CoverageChange, list[str]] = {}
    for (owner, file), old in old_code.items():
        new = new_code.get((owner, file), old)
        if old.targets == new.targets:
            continue

        if old.unknown or new.unknown:
            yield NotCompared(f"the GPU code of {file}", old.unknown or new.unknown)
        else:
            change = _CoverageChange(owner, old.targets, new.targets)
            files_by_change.setdefault(change, []).append(file)

    for change, files in files_by_change.items():
        yield _describe_coverage_change(change, files)

    for side in pair:
        if side.facts.device is None and (old_code or new_code):
            yield NotCompared("GPU coverage", f"the facts of {side.name} do not cover it")


def _compare_lowest_gpus(pair: Pair) -> ComparisonResults:
    old = vendor_floor(pair.before.case)
    new = vendor_floor(pair.after.case)

    if old.sm and new.sm and old.sm != new.sm:
        yield Change(
            topic="gpu",
            subject="lowest GPU of NVIDIA's libraries",
            before=f"sm_{old.sm}",
            after=f"sm_{new.sm}",
            details=(format_line("now", new.reason),),
            is_routine=new.sm < old.sm,
        )


def _describe_machine(side: Side) -> dict[str, str]:
    kernel_driver = ""
    gpus: set[str] = set()

    if side.facts.nvidia:
        kernel_driver = side.facts.nvidia.kernel_driver
        gpus.update(side.facts.nvidia.models)
    if side.facts.rocm:
        gpus.update(side.facts.rocm.node_targets)

    return {"kernel driver": kernel_driver, "GPUs": ", ".join(sorted(gpus))}


def _index_gpu_code(side: Side) -> dict[tuple[str, str], _GpuCode]:
    """Return the GPU code that loads, by its owner and the stem of its file."""
    index = {}

    for loaded in loaded_device_code(side.case, "cuda"):
        targets = set()
        for code in loaded.code.code:
            if code.kind == "ptx":
                targets.add(f"PTX {code.target}")
            elif code.kind != "lto":  # which cannot run until it is linked
                targets.add(code.target)

        file = _get_stem(loaded.code.path)
        index[loaded.owner, file] = _GpuCode(frozenset(targets), loaded.code.unknown)

    for kernels in loaded_kernels(side.case):
        file = _get_stem(kernels.path)
        if kernels.tensile:
            file += "'s Tensile files"
        index[kernels.subject, file] = _GpuCode(frozenset(map(str, kernels.code)), kernels.unknown)

    return index


def _get_stem(path: str) -> str:
    """Return the name of a file up to its version or ABI tag."""
    return base_name(path).partition(".")[0]


def _describe_coverage_change(change: _CoverageChange, files: Sequence[str]) -> Change:
    lost = change.old_targets - change.new_targets
    gained = change.new_targets - change.old_targets

    details = []
    if lost:
        details.append(format_line("loses", _format_targets(lost)))
    if gained:
        details.append(format_line("gains", _format_targets(gained)))
    details.append(format_line("in", format_list(files)))

    return Change(
        topic="gpu",
        subject=change.owner,
        before=_format_targets(change.old_targets),
        after=_format_targets(change.new_targets),
        details=tuple(details),
        related_names=tuple(files),
        is_routine=not lost,
    )


def _format_targets(targets: Iterable[str]) -> str:
    def sort_key(target: str) -> tuple[bool, tuple[int, ...], str]:
        return target.startswith("PTX"), version_numbers(target.partition("_")[2]), target

    return ", ".join(sorted(targets, key=sort_key)) or "no code"
