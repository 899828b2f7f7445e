"""The rule that each host's driver must be new enough for the target's CUDA."""

import posixpath
from collections.abc import Iterator
from dataclasses import replace

from envcheck.core.facts.nvidia import Nvidia
from envcheck.core.findings import Finding, Outcome, file_line, worst
from envcheck.core.subjects.device.gpus import Gpu
from envcheck.core.subjects.nvidia.data import LAST_BRANCH
from envcheck.core.version import version_numbers
from envcheck.matrix import Host
from envcheck.model.case import Case
from envcheck.model.nvidia.cuda_uses import CudaUse, find_cuda_uses
from envcheck.model.nvidia.toolkits import (
    FIX_UNKNOWN_RELEASE,
    first_driver,
    is_at_least,
    toolkit_of,
)
from envcheck.model.stacks import loaded_device_code
from envcheck.rules.engine.define import finding, rule
from envcheck.rules.engine.tags import Tag
from envcheck.rules.fixes.fleet import describe_split_fleet, name_fitting_cuda
from envcheck.rules.nvidia.overlay import compat_accepts, find_effective_driver, resolve_libcuda


@rule("driver-version", tags=[Tag.GPU_CODE])
def driver_version(case: Case) -> Iterator[Finding]:
    """The host's driver is too old for the CUDA that the job uses.

    Cause: Each CUDA major version needs a minimum driver version: 11 needs 450.80.02, 12 needs
    525.60.13 and 13 needs 580. Within a major version, any release runs on that driver. A library
    that the job needs and lacks counts too: libcudart.so.13 means CUDA 13. A forward-compatibility
    library that the job gets counts as the driver. Programs fail with error 35, "driver version is
    insufficient".

    Fix: Upgrade the driver, install builds for an older CUDA major version, or on data-centre GPUs
    add cuda-compat.
    """
    hosts = case.hosts("cuda")
    cuda_uses = find_cuda_uses(case)

    for host in hosts:
        yield from _check_declaration(case, host)

    if cuda_uses:
        for host in hosts:
            yield _judge_host(case, host, cuda_uses)
    elif _is_built_for_cuda(case):
        for host in hosts:
            if host.driver:
                yield _report_unknown_cuda(host)


def is_driver_too_old(case: Case, host: Host) -> bool:
    """Return whether driver-version fails on this host."""
    driver = find_effective_driver(case, host)
    if driver is None:
        return False
    return any(
        _judge_use(case, host, driver, use).outcome is Outcome.FAIL for use in find_cuda_uses(case)
    )


def _check_declaration(case: Case, host: Host) -> Iterator[Finding]:
    """Warn of a declared host whose driver cannot run its GPU."""
    if not (host.gpu and host.driver and host.source):
        return

    first = first_driver(case, host.gpu)
    last = _find_last_branch(host.gpu)
    if not is_at_least(host.driver, first):
        span = f"from {first}"
    elif last and version_numbers(host.driver)[0] > last:
        span = f"up to {last}"
    else:
        return

    message = (
        f"Driver {host.driver} does not support the {host.gpu.model}, "
        f"which is supported by drivers {span}."
    )
    yield finding("gpu", Outcome.WARN, message, fix="Correct the host's declaration.", host=host)


def _find_last_branch(gpu: Gpu) -> int | None:
    for highest_sm, branch in LAST_BRANCH:
        if gpu.sm <= highest_sm:
            return branch
    return None


def _is_built_for_cuda(case: Case) -> bool:
    if loaded_device_code(case, "cuda"):
        return True
    return any(build.accelerator == "cuda" for build in case.builds.values())


def _report_unknown_cuda(host: Host) -> Finding:
    message = (
        f"Cannot determine whether driver {host.driver} is new enough: "
        "the CUDA version of the code is unknown."
    )
    fix = "Check that it was compiled with a CUDA major version that this driver supports."

    unknown = finding("cuda", Outcome.UNKNOWN, message, fix=fix, host=host)
    return replace(unknown, declared=False)


def _judge_host(case: Case, host: Host, cuda_uses: list[CudaUse]) -> Finding:
    driver = find_effective_driver(case, host)
    if driver is not None:
        return worst(_judge_use(case, host, driver, use) for use in cuda_uses)

    clause = cuda_uses[0].clause
    toolkit = toolkit_of(case, cuda_uses[0].version)
    if toolkit:
        clause += f", which needs {toolkit.floor} or later"

    return finding("cuda", Outcome.SKIP, f"{host.name} specifies no driver; {clause}.", host=host)


def _judge_use(case: Case, host: Host, driver: str, use: CudaUse) -> Finding:
    evidence = [file_line("from", use.evidence)]

    toolkit = toolkit_of(case, use.version)
    if toolkit is None:
        message = (
            f"Cannot determine which driver it needs: {use.clause}, "
            "which is not in envcheck's table."
        )
        return finding(
            "cuda", Outcome.UNKNOWN, message, evidence, fix=FIX_UNKNOWN_RELEASE, host=host
        )

    if driver == host.driver:
        driver_title = f"driver {driver}"
    else:
        driver_title = f"the forward-compatibility driver {driver}"

    if is_at_least(driver, toolkit.floor):
        message = f"{use.clause}, which runs on {driver_title}."
        return finding("cuda", Outcome.PASS, message, evidence, host=host)

    is_optional = not use.relied_on and any(other.relied_on for other in find_cuda_uses(case))
    return finding(
        subject="cuda",
        outcome=Outcome.WARN if is_optional else Outcome.FAIL,
        message=(
            f"{use.clause}, which needs driver {toolkit.floor} or later. "
            f"With {driver_title}, CUDA fails with error 35 (driver version is insufficient)."
        ),
        evidence=evidence,
        fix=_suggest_fix(case, host, needed=toolkit.floor),
        host=host,
    )


def _suggest_fix(case: Case, host: Host, *, needed: str) -> str:
    fix = f"Upgrade the driver to {needed} or later"

    fitting = name_fitting_cuda(case)
    if fitting:
        fix += f", install builds for {fitting}"

    if host.gpu is None or host.gpu.line in ("data-center", ""):
        fix += _suggest_compat(case, host, needed)

    return f"{fix}." if fitting else f"{fix}. {describe_split_fleet(case)}"


def _suggest_compat(case: Case, host: Host, needed: str) -> str:
    """Return the end of the fix: what forward compatibility can do, given what the image has."""
    nvidia = case.facts.nvidia or Nvidia()
    files = [file for file in (nvidia.hook_compat, *nvidia.compat_files) if file and file.version]
    files += [found.compat for found in resolve_libcuda(case, host) if found.compat]
    if not files:
        return ", or add cuda-compat to the image"

    newest = max(files, key=lambda file: version_numbers(file.version))
    title = f"the image's cuda-compat {newest.version}"
    if not is_at_least(newest.version, needed):
        return f", or replace {title} with that of {needed} or later"
    if host.driver and compat_accepts(case, newest, host.driver) is False:
        return f". The image's cuda-compat {newest.version} does not accept this driver"

    directory = posixpath.dirname(newest.copy.path)
    return f", or enable {title} on this host, by putting {directory} first on LD_LIBRARY_PATH"
