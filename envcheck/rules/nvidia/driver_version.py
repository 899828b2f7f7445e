"""The driver that the target's CUDA needs, and forward compatibility."""

from collections.abc import Iterator
from dataclasses import replace

from envcheck.core.facts.nvidia import DriverFile
from envcheck.core.findings import Evidence, Finding, Outcome, file_line, worst
from envcheck.core.subjects.nvidia.data import LAST_BRANCH
from envcheck.core.version import numbers
from envcheck.matrix import Host
from envcheck.model.case import Case
from envcheck.model.nvidia.toolkits import (
    ADD_ROW,
    CudaUse,
    at_least,
    first_driver,
    toolkit_of,
    toolkit_of_driver,
    uses,
)
from envcheck.model.stacks import device_code
from envcheck.model.wording import copy_line, listed, route, undo
from envcheck.rules.engine.define import finding, rule
from envcheck.rules.engine.tags import Tag
from envcheck.rules.nvidia.overlay import (
    Winner,
    compat_accepts,
    effective_driver,
    searches,
    winners,
)


@rule("driver-version", tags=[Tag.GPU_CODE])
def driver_version(case: Case) -> Iterator[Finding]:
    """The host's driver is too old for the CUDA that loads.

    Cause: Each CUDA major needs a driver of its own time: 11 needs 450.80.02, 12 needs 525.60.13 and 13 needs
    580. Within a major, any release runs on that driver. A forward-compatibility library that the job gets
    counts as the driver. Programs fail with error 35, "driver version is insufficient".

    Fix: Upgrade the driver, install builds for an older CUDA major, or on data-centre GPUs add cuda-compat.
    """
    needs = uses(case)
    yield from _impossible_hosts(case)
    is_built = device_code(case, "cuda") or any(
        build.accelerator == "cuda" for build in case.builds.values()
    )
    for host in (host for host in case.hosts("cuda") if host.driver and is_built and not needs):
        message = f"Whether driver {host.driver} is new enough cannot be told: nothing says which CUDA the code is for."
        fix = "Check that it was compiled by a CUDA major that this driver runs."
        yield replace(finding("cuda", Outcome.UNKNOWN, message, (), fix, host=host), declared=False)
    for host in case.hosts("cuda") if needs else ():
        driver = effective_driver(case, host)
        if driver is None:
            toolkit = toolkit_of(case, needs[0].version)
            floor = f", which needs {toolkit.floor} or later" if toolkit else ""
            yield finding(
                "cuda",
                Outcome.SKIP,
                f"{host.name} states no driver; {needs[0].clause}{floor}.",
                host=host,
            )
        else:
            yield worst(_judge(case, host, driver, use) for use in needs)


def _impossible_hosts(case: Case) -> Iterator[Finding]:
    for host in case.hosts("cuda"):
        if host.gpu and host.driver and host.source:
            first = first_driver(case, host.gpu)
            last = next((branch for sm, branch in LAST_BRANCH if host.gpu.sm <= sm), None)
            if not at_least(host.driver, first) or (last and numbers(host.driver)[0] > last):
                span = f"up to {last}" if at_least(host.driver, first) else f"from {first}"
                message = f"Driver {host.driver} does not run the {host.gpu.model}, whose drivers are those {span}."
                yield finding(
                    "gpu", Outcome.WARN, message, (), "Correct the host's declaration.", host=host
                )


def too_old(case: Case, host: Host) -> bool:
    driver = effective_driver(case, host)
    return driver is not None and any(
        _judge(case, host, driver, use).outcome is Outcome.FAIL for use in uses(case)
    )


def _judge(case: Case, host: Host, driver: str, use: CudaUse) -> Finding:
    toolkit, evidence = toolkit_of(case, use.version), [file_line("from", use.evidence)]
    has = (
        f"driver {driver}"
        if driver == host.driver
        else f"the forward-compatibility driver {driver}"
    )
    if toolkit is None:
        message = (
            f"Which driver it needs is not known: {use.clause}, which is not in envcheck's table."
        )
        return finding("cuda", Outcome.UNKNOWN, message, evidence, ADD_ROW, host=host)
    if at_least(driver, toolkit.floor):
        return finding(
            "cuda", Outcome.PASS, f"{use.clause}, which runs on {has}.", evidence, host=host
        )
    highest = toolkit_of_driver(case, driver)
    older = (
        ", install builds for CUDA "
        f"{numbers(highest.release)[0] if numbers(highest.release) >= (11,) else highest.release}"
        if highest
        else ""
    )
    compat = (
        ", or add cuda-compat to the image"
        if host.gpu is None or host.gpu.line in ("data-center", "")
        else ""
    )
    message = f"{use.clause}, which needs driver {toolkit.floor} or later. With {has}, CUDA fails with error 35."
    optional = not use.relied_on and any(other.relied_on for other in uses(case))
    fix = f"Upgrade the driver to {toolkit.floor} or later{older}{compat}."
    return finding(
        "cuda", Outcome.WARN if optional else Outcome.FAIL, message, evidence, fix, host=host
    )


@rule("forward-compatibility", tags=[Tag.DRIVER_MISMATCH])
def forward_compatibility(case: Case) -> Iterator[Finding]:
    """A forward-compatibility libcuda loads on a host that it does not fit.

    Cause: cuda-compat is a newer user-mode driver for an older kernel module. On a newer or unlisted driver
    branch it gives error 803, and on a GeForce or Titan error 804. On LD_LIBRARY_PATH it loads whatever the
    host is. Left in /usr/local/cuda/compat, the NVIDIA Container Toolkit enables it only for drivers that fit.

    Fix: Take it off LD_LIBRARY_PATH and out of ld.so.conf. For a GeForce, upgrade the driver or remove the package.
    """
    hosts = case.hosts("cuda")
    for host in hosts:
        verdicts = [
            _on_host(case, host, found.file, found)
            for found in winners(case, host)
            if found.file and found.file.kind == "compat"
        ]
        if verdicts := verdicts or _under_cdi(case, host):
            yield worst(verdicts)
    forced = [file for search in searches(case) for file in search.files if file.kind == "compat"]
    if forced and not hosts and case.facts.system.at_rest:
        message = (
            f"{_title(forced[0])} is on the search path, so it loads even on hosts that it does not fit (error 803 or "
            "804)."
        )
        fix = f"{undo(forced[0].copy)}, or declare your hosts with --host to learn which it fits."
        yield finding("libcuda.so.1", Outcome.WARN, message, _evidence(forced[0], False), fix)


def _on_host(case: Case, host: Host, compat: DriverFile, found: Winner) -> Finding:
    def verdict(outcome: Outcome, text: str, fix: str = "") -> Finding:
        return finding(
            "libcuda.so.1",
            outcome,
            f"{_title(compat)} loads{text}",
            _evidence(compat, found.by_hook),
            fix,
            host=host,
        )

    remove = (
        f"Upgrade the driver to {compat.version} or later, or remove cuda-compat from the image."
        if found.by_hook
        else f"{undo(compat.copy)}."
    )
    if host.driver and numbers(host.driver) == numbers(compat.version):
        return verdict(Outcome.PASS, ", and is the host's own release.")
    if not host.source and _has_run_a_kernel(case, compat):
        return verdict(Outcome.PASS, f", and has run a kernel over driver {host.driver}.")
    accepted = compat_accepts(case, compat, host.driver) if host.driver else None
    if accepted is False and host.driver:
        accepts = f"it accepts only the branches {listed([str(b) for b in compat.branches], 9)}"
        why = accepts if at_least(compat.version, host.driver) else "it is older"
        return verdict(
            Outcome.FAIL,
            f" over driver {host.driver}, and {why}. CUDA fails with error 803.",
            remove,
        )
    if host.gpu and host.gpu.line in ("geforce", "titan"):
        return verdict(
            Outcome.FAIL,
            f", and the {host.gpu.model} has no forward compatibility. CUDA fails with error 804.",
            remove,
        )
    if host.driver is None or (host.gpu and not host.gpu.line):
        fix = f"State the host's driver and its GPU by model. Or: {remove}"
        return verdict(
            Outcome.UNKNOWN,
            ", and whether it fits depends on the host's driver and GPU model.",
            fix,
        )
    if accepted is None:
        return verdict(
            Outcome.UNKNOWN, f", and does not say whether it accepts driver {host.driver}.", remove
        )
    return verdict(Outcome.PASS, f", and accepts driver {host.driver}.")


def _has_run_a_kernel(case: Case, compat: DriverFile) -> bool:
    cuda = case.facts.kernels.driver("cuda") if case.facts.kernels else None
    return cuda is not None and cuda.library == compat.copy.path and bool(cuda.sound)


def _under_cdi(case: Case, host: Host) -> list[Finding]:
    """The legacy hook puts its own driver ahead of ld.so.conf, and CDI, which is replacing it, does not."""
    found = winners(case, replace(host, runtime="cdi")) if host.runtime == "docker" else ()
    verdicts = [
        _on_host(case, host, each.file, each)
        for each in found
        if each.file and each.file.kind == "compat"
    ]
    return [
        replace(
            verdict,
            outcome=Outcome.WARN,
            message=f"The legacy hook is safe, but not CDI. There: {verdict.message}",
        )
        for verdict in verdicts
        if verdict.outcome is Outcome.FAIL
    ]


def _title(compat: DriverFile) -> str:
    return f"The forward-compatibility libcuda {compat.version}".rstrip()


def _evidence(compat: DriverFile, by_hook: bool) -> list[Evidence]:
    how = "enabled by the NVIDIA Container Toolkit" if by_hook else route(compat.copy)
    return [copy_line("loads", compat.copy, how)]
