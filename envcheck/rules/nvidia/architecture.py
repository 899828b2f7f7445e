"""Whether the target has code for each host's GPU."""

from collections.abc import Iterator
from dataclasses import replace

from envcheck.core.findings import Finding, Outcome, file_line, line
from envcheck.core.subjects.device.gpus import Gpu
from envcheck.core.subjects.nvidia.data import FIRST_RELEASE
from envcheck.core.version import numbers
from envcheck.matrix import Host
from envcheck.model.case import Case
from envcheck.model.nvidia.architecture import (
    _WORST_FIRST,
    Fit,
    fit,
    is_specialised,
    targets,
    vendor_floor,
)
from envcheck.model.nvidia.toolkits import ADD_ROW, at_least, toolkit_of, uses
from envcheck.model.stacks import Owned, device_code
from envcheck.model.wording import base, listed
from envcheck.rules.engine.define import finding, rule
from envcheck.rules.engine.tags import Tag
from envcheck.rules.engine.waivers import about_library, is_waived_apart
from envcheck.rules.nvidia.driver_version import too_old
from envcheck.rules.nvidia.overlay import effective_driver


@rule("gpu-arch", tags=[Tag.GPU_CODE])
def gpu_arch(case: Case) -> Iterator[Finding]:
    """A library has no code that a host's NVIDIA GPU can run.

    Cause: A cubin runs on its own major, from its minor up; an `a` target on exactly its own GPU; PTX on any
    later GPU, if the driver knows its version. Otherwise the first kernel fails with error 209 or 222. This
    fails for a framework's main library and for what is declared, and warns for the rest. NVIDIA's own
    libraries are judged by the vendor's table.

    Fix: Install a build for that GPU, or rebuild with its architecture in TORCH_CUDA_ARCH_LIST or -gencode.
    """
    for host in case.hosts("cuda"):
        if host.gpu is None:
            continue
        verdicts = list(_packages(case, host, host.gpu))
        failed = [found for found in verdicts if found.outcome is Outcome.FAIL]
        lowest, component, clause = vendor_floor(case)
        if host.gpu.sm < lowest:
            yield _unsupported(host, host.gpu, lowest, component, clause, failed)
            # A waiver for NVIDIA's library does not speak for the packages.
            if case.matrix.waivers_of("gpu-arch", component):
                yield from (found for found in verdicts if found.subject != component)
        else:
            yield from verdicts
            yield from _newer_than_the_toolkit(case, host, host.gpu) if not failed else ()


def _unsupported(
    host: Host, gpu: Gpu, lowest: int, component: str, clause: str, failed: list[Finding]
) -> Finding:
    message = f"{clause}, which has no code for {_named(gpu)}: it serves sm_{lowest} and later."
    older = {75: "12", 50: "11"}.get(lowest, "10")
    fix = (
        f"Install builds for CUDA {older} that include {gpu.arch}."
        if component == "cuda"
        else f"Install a cuDNN that serves {gpu.arch}; 9.10 is the last for sm_50 to sm_70."
    )
    return finding(
        component,
        Outcome.FAIL,
        message,
        [text for found in failed for text in found.details],
        fix,
        host=host,
    )


def _newer_than_the_toolkit(case: Case, host: Host, gpu: Gpu) -> Iterator[Finding]:
    first = FIRST_RELEASE.get(gpu.sm // 10 * 10)
    for use in [use for use in uses(case) if use.relied_on][:1]:
        if toolkit_of(case, use.version) is None:
            message = (
                f"Whether NVIDIA's libraries serve {_named(gpu)} is not known: {use.clause}, "
                "which is not in envcheck's table."
            )
            if host.driver is None:  # with one, driver-version says so
                yield finding("cuda", Outcome.UNKNOWN, message, (), ADD_ROW, host=host)
        elif first and not at_least(use.version, first):
            message = (
                f"{use.clause}, which is older than {_named(gpu)}. "
                "NVIDIA's libraries run there only as far as they carry PTX."
            )
            yield finding(
                "cuda",
                Outcome.WARN,
                message,
                [file_line("from", use.evidence)],
                f"Install builds for CUDA {first} or later.",
                host=host,
            )


def _packages(case: Case, host: Host, gpu: Gpu) -> Iterator[Finding]:
    if case.facts.device is None:
        yield finding(
            "device code",
            Outcome.UNKNOWN,
            "Device code could not be read.",
            (),
            "Make the libraries readable.",
            host=host,
        )
    # With a driver that is too old for the runtime, that its PTX is too new is no second cause.
    driver = None if too_old(case, host) else effective_driver(case, host)
    by_owner: dict[str, list[tuple[Owned, Fit]]] = {}
    for owned in device_code(case, "cuda"):
        by_owner.setdefault(owned.owner, []).append((owned, fit(case, owned.code, gpu, driver)))
    failed: set[str] = set()
    for owner, rows in by_owner.items():
        runs = any(state.state in ("cubin", "ptx") for _, state in rows)
        rows = [
            (owned, state)
            for owned, state in rows
            if not (runs and state.state == "none" and is_specialised(case, owned))
        ]
        waived = {
            base(owned.code.path): (owned, state)
            for owned, state in rows
            if state.state not in ("cubin", "ptx")
            and is_waived_apart(case.matrix, "gpu-arch", owner, owned.code.path)
        }
        for name, row in waived.items():
            yield about_library(_verdict(host, gpu, driver, owner, [row]), name)

        rows = [(owned, state) for owned, state in rows if base(owned.code.path) not in waived]
        if waived and all(state.state in ("cubin", "ptx") for _, state in rows):
            continue

        verdict = _verdict(host, gpu, driver, owner, rows)
        # What is built on a framework that has no code for the GPU was built for the same GPUs.
        if verdict.outcome is Outcome.PASS or not any(
            failed & set(owned.entry.after) for owned, _ in rows
        ):
            yield verdict
        if verdict.outcome is Outcome.FAIL and not case.matrix.waivers_of("gpu-arch", owner):
            failed.add(owner)


def _verdict(
    host: Host, gpu: Gpu, driver: str | None, owner: str, rows: list[tuple[Owned, Fit]]
) -> Finding:
    bad = [(owned, state) for owned, state in rows if state.state not in ("cubin", "ptx")]
    bad = [row for row in bad if row[0].vital] or bad
    if not bad:
        needs = max((state.driver or "" for _, state in rows), key=numbers, default="")
        jit = f", through PTX, which driver {needs} or later compiles at first use" if needs else ""
        return finding(owner, Outcome.PASS, f"{owner} has code for {_named(gpu)}{jit}.", host=host)
    bad.sort(key=lambda row: _WORST_FIRST.index(row[1].state))
    owned, state = bad[0]
    evidence = [
        line("has", f"{each.code.path}: {targets(each.code)}", paths=[each.code.path])
        for each, _ in bad[:8]
    ]
    names = listed([base(each.code.path) for each, other in bad if other.state == state.state])
    outcome = Outcome.FAIL if owned.vital else Outcome.WARN
    rebuild = (
        f"Install a build of {owner} for {gpu.arch}, or rebuild it with {gpu.arch[3:-1]}.{gpu.arch[-1]} among its "
        "architectures"
    )
    if state.state == "unknown":
        message = f"Whether {names} runs on {_named(gpu)} cannot be told: {state.why}."
        unknown = finding(
            owner,
            Outcome.UNKNOWN,
            message,
            evidence,
            "Run it on that GPU, and waive this finding.",
            host=host,
        )
        return unknown if owned.vital else replace(unknown, declared=False)
    if state.state == "none":
        return finding(
            owner,
            outcome,
            f"{owner} has no code for {_named(gpu)} in {names}. Its kernels fail with error 209.",
            evidence,
            f"{rebuild}.",
            host=host,
        )
    message = (
        f"{owner} has only PTX {state.why} for {_named(gpu)} in {names}, "
        f"which driver {driver} cannot compile (error 222)."
    )
    return finding(
        owner,
        outcome,
        message,
        evidence,
        f"{rebuild}, or upgrade the driver to {state.driver}.",
        host=host,
    )


def _named(gpu: Gpu) -> str:
    return gpu.arch if gpu.model == gpu.arch else f"the {gpu.model} ({gpu.arch})"
