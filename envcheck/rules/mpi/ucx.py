"""Whether UCX can reach GPU memory and the fabric."""

from collections.abc import Iterator
from dataclasses import replace

from envcheck.core.facts.mpi import Ucx
from envcheck.core.findings import Evidence, Finding, Outcome, file_line, line, worst
from envcheck.core.formats.mpi_settings import admits
from envcheck.core.subjects.mpi.data import (
    STACKS,
    UCX_ALIASES,
    UCX_LISTS_SINCE,
    UCX_MLX5_SINCE,
    UCX_TRANSPORTS,
)
from envcheck.core.version import numbers
from envcheck.model import mpi as usage
from envcheck.model.case import Case
from envcheck.model.mpi import removal, spelled
from envcheck.model.wording import listed
from envcheck.rules.engine.define import finding, rule

_OPTIONS = {"cuda": "--with-cuda", "rocm": "--with-rocm", "ib": "--with-verbs"}
_EFFECTS = {
    "cuda": "Sending a CUDA buffer will crash",
    "rocm": "Sending a ROCm buffer will crash",
    "ib": "UCX will not use the fabric",
}


@rule("ucx-transport")
def ucx_transport(case: Case) -> Iterator[Finding]:
    """UCX lacks the transport for GPU buffers or for the fabric.

    Cause: UCX opens libuct_cuda, libuct_rocm and libuct_ib from the folder `ucx` beside the libucs that loads,
    and silently does without one that is missing or cannot load. UCX_TLS must leave cuda_copy or rocm_copy in,
    or UCX takes a device pointer for host memory. The GPU module is required by `gpu_aware`, and the verbs
    module by an InfiniBand or RoCE `fabric`.

    Fix: Install the module from the same build as UCX, or correct UCX_TLS.
    """
    for feature in ("cuda", "rocm", "ib"):
        required = _required(case, feature)
        found = [
            _judge(ucx, feature) for ucx in required if not _is_for_rdma_rules(case, ucx, feature)
        ]
        found += [
            _half_listed(ucx, feature)
            for ucx in _in_use(case)
            if not required and _is_half_listed(ucx, feature)
        ]
        if found:
            verdict = worst(found)
            is_idle = feature == "ib" and verdict.outcome is Outcome.FAIL and not _is_used(case)
            yield replace(verdict, outcome=Outcome.WARN) if is_idle else verdict


def _is_used(case: Case) -> bool:
    return bool(usage.in_use(case)) or any(
        copy.loaded_by for copy in case.facts.components["ucx"].installations
    )


def _in_use(case: Case) -> list[Ucx]:
    """Those that MPI sends through, and those that entry points load for something else."""
    mpi = case.facts.mpi
    if mpi is None:
        return []
    paths = {library.ucx for library in usage.in_use(case)}
    for entry in case.entry_points:
        loaded = {library.copy.path for library in entry.libraries}
        paths |= set() if any(map(mpi.library, loaded)) else loaded
    return [ucx for ucx in mpi.ucx if ucx.path in paths or not mpi.libraries]


def _required(case: Case, feature: str) -> list[Ucx]:
    if feature == "ib":
        return _in_use(case) if case.matrix.fabric in ("infiniband", "roce") else []
    stacks, libraries = usage.stacks(case), usage.in_use(case)
    if not case.matrix.mpi.get("gpu_aware") or (stacks and feature not in stacks):
        return []
    if not libraries:
        return _in_use(case) if stacks or feature == "cuda" else []
    paths = {
        library.ucx
        for library in libraries
        if feature in library.gpu and library.gpu[feature].built
    }
    return [ucx for ucx in _in_use(case) if ucx.path in paths]


def _is_for_rdma_rules(case: Case, ucx: Ucx, feature: str) -> bool:
    """A target with no verbs at all has that one fault."""
    module, verbs = ucx.modules.get(feature), case.facts.components.get("rdma-core")
    lacks = module is not None and any(
        problem.name.startswith("libibverbs.") for problem in module.problems
    )
    return lacks and verbs is not None and not verbs.installations


def _title(ucx: Ucx) -> str:
    return f"UCX {ucx.version or ''}".rstrip()


def _has_negation(ucx: Ucx) -> bool:
    return not ucx.version or numbers(ucx.version) >= UCX_LISTS_SINCE


def _admitted(ucx: Ucx, transports: tuple[str, ...]) -> list[str]:
    value = ucx.transports.value if ucx.transports else "all"
    return [name for name in transports if admits(value, name, UCX_ALIASES, _has_negation(ucx))]


def _is_half_listed(ucx: Ucx, feature: str) -> bool:
    """A list that names GPU transports was meant for GPUs."""
    is_named = (
        feature in STACKS
        and ucx.transports is not None
        and not ucx.transports.value.startswith("^")
    )
    return (
        is_named
        and bool(_admitted(ucx, UCX_ALIASES[feature]))
        and not _admitted(ucx, UCX_TRANSPORTS[feature])
    )


def _half_listed(ucx: Ucx, feature: str) -> Finding:
    clause, fix = _left_out(ucx, feature)
    return finding(
        feature, Outcome.WARN, f"{_EFFECTS[feature]}: {clause}.", _evidence(ucx, feature), fix
    )


def _judge(ucx: Ucx, feature: str) -> Finding:
    module, file = ucx.modules.get(feature), f"libuct_{feature}.so.0"
    if module is None:
        clause = f"{_title(ucx)} has no {file} in {listed(ucx.folders)}"
        package = f"ucx-{feature} in NVIDIA's and UCX's own packages"
        fix = f"Install that module ({package}), or use a UCX that was configured {_OPTIONS[feature]}."
    elif module.problems:
        clause, fix = usage.why_not_loaded(module)
    elif module.excluded:
        clause, fix = (
            f"{spelled(module.excluded)} keeps {file} from loading",
            f"{removal(module.excluded)}.",
        )
    elif not _admitted(ucx, UCX_TRANSPORTS[feature]):
        clause, fix = _left_out(ucx, feature)
    elif feature == "ib" and ucx.transports and _lacks_mlx5(ucx):
        clause = f"{spelled(ucx.transports)} admits only mlx5 transports, and {_title(ucx)} has no libuct_ib_mlx5.so.0"
        fix = "Install that module from the same build, or let UCX_TLS admit rc."
    else:
        message = f"{_title(ucx)} has its {feature} module, which loads and is not switched off."
        return finding(feature, Outcome.PASS, message, _evidence(ucx, feature))
    return finding(
        feature, Outcome.FAIL, f"{_EFFECTS[feature]}: {clause}.", _evidence(ucx, feature), fix
    )


def _lacks_mlx5(ucx: Ucx) -> bool:
    is_needed = all(name.endswith("_mlx5") for name in _admitted(ucx, UCX_TRANSPORTS["ib"]))
    return (
        is_needed and numbers(ucx.version or "") >= UCX_MLX5_SINCE and "ib_mlx5" not in ucx.modules
    )


def _left_out(ucx: Ucx, feature: str) -> tuple[str, str]:
    assert ucx.transports is not None
    name = "rc" if feature == "ib" else UCX_TRANSPORTS[feature][0]
    clause = f"{spelled(ucx.transports)} leaves out {'every verbs transport' if feature == 'ib' else name}"
    if not ucx.transports.value.startswith("^"):
        return clause, f"Add {name} to UCX_TLS."
    if not _has_negation(ucx):
        return (
            f'{clause}, since {_title(ucx)} does not know "^"',
            "List the transports to use in UCX_TLS.",
        )
    return clause, f"{removal(ucx.transports)}, or stop it from excluding {name}."


def _evidence(ucx: Ucx, feature: str) -> list[Evidence]:
    module = ucx.modules.get(feature)
    variables = usage.variables_among(ucx.transports, module.excluded if module else None)

    evidence = [line("loads", ucx.path, paths=[ucx.path], variables=variables)]
    if module:
        evidence.append(file_line("module", module.path))
    return evidence
