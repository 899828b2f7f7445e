"""What the NVIDIA Container Toolkit's legacy hook reads from an image's variables."""

import re
from collections.abc import Iterator
from functools import partial

from envcheck.core.findings import Finding, Outcome, line
from envcheck.core.formats.nvidia_require import RequirementError, Term, evaluate
from envcheck.core.loader.host_libraries import CAPABILITIES, CAPABILITY_LIBRARIES
from envcheck.core.subjects.device.gpus import BRANDS
from envcheck.core.version import numbers
from envcheck.matrix import Host
from envcheck.model.case import Case
from envcheck.model.nvidia.toolkits import is_past_the_table, toolkit_of_driver
from envcheck.model.stacks import stacks_used
from envcheck.model.wording import listed
from envcheck.rules.engine.define import finding, rule

_TRUE = ("1", "t", "T", "true", "True", "TRUE")  # Go's strconv.ParseBool
_CAPABILITIES = "NVIDIA_DRIVER_CAPABILITIES"
_SEMVER = re.compile(
    r"v?([0-9]+)(\.[0-9]+)?(\.[0-9]+)?(-[\w.-]+)?(\+[\w.-]+)?", re.ASCII
)  # Masterminds/semver's


def requirements(env: dict[str, str]) -> dict[str, str]:
    if env.get("NVIDIA_DISABLE_REQUIRE") in _TRUE:
        return {}
    found = {
        name: value for name, value in env.items() if re.match("NVIDIA_REQUIRE_(?!JETPACK)", name)
    }
    if _is_legacy(env):
        version = _SEMVER.fullmatch(env["CUDA_VERSION"])
        found["CUDA_VERSION"] = "cuda>=" + (
            version[1] + (version[2] or ".0") if version else env["CUDA_VERSION"]
        )
    return {name: value for name, value in found.items() if value.strip()}


def _is_legacy(env: dict[str, str]) -> bool:
    return bool(env.get("CUDA_VERSION")) and not env.get("NVIDIA_REQUIRE_CUDA")


@rule("container-requirement")
def container_requirement(case: Case) -> Iterator[Finding]:
    """The NVIDIA runtime will refuse to start the container on a host.

    Cause: The legacy hook holds each NVIDIA_REQUIRE_* variable to the host: a space means "or" and a comma
    "and". It can refuse a host on which the job would run. CDI, GKE and Apptainer do not read these variables.

    Fix: Upgrade the driver, use an older base image, or set NVIDIA_DISABLE_REQUIRE=true if the other rules pass.
    """
    for host in (host for host in case.hosts("cuda") if host.runtime == "docker"):
        for name, expression in requirements(case.facts.env).items():
            yield _requirement(case, host, name, expression)


def _requirement(case: Case, host: Host, name: str, expression: str) -> Finding:
    evidence = [line("value", expression if len(expression) < 300 else expression[:300] + "...")]
    if name == "CUDA_VERSION" and not _SEMVER.fullmatch(case.facts.env[name]):
        message = 'The container will not start ("invalid CUDA version"): CUDA_VERSION is not of the form 12.4.1.'
        return finding(
            name,
            Outcome.FAIL,
            message,
            evidence,
            f"Correct {name}, or set NVIDIA_REQUIRE_CUDA.",
            host=host,
        )
    try:
        holds = evaluate(expression, partial(_holds, case, host))
    except RequirementError as error:
        message = f'The container will not start ("invalid expression"): in {name}, {error}.'
        return finding(name, Outcome.FAIL, message, evidence, f"Correct {name}.", host=host)
    if holds:
        return finding(name, Outcome.PASS, f"{host.name} meets {name}.", evidence, host=host)
    if holds is None:
        message = (
            f"Whether the container starts depends on what {host.name} does not state: {name}."
        )
        unstated = host.driver is None or host.gpu is None
        fix = "State the host's GPU by model, and its driver in full."
        return finding(
            name, Outcome.SKIP if unstated else Outcome.UNKNOWN, message, evidence, fix, host=host
        )
    toolkit = toolkit_of_driver(case, host.driver) if host.driver else None
    has = listed(
        [
            *([f"driver {host.driver} (CUDA {toolkit.release})"] if toolkit else []),
            *([host.gpu.model] if host.gpu else []),
        ]
    )
    said = f"unsatisfied condition: {expression.split()[0]}"
    message = (
        f'The container will not start ("{said}"): {name} does not admit {has or "this host"}.'
    )
    fix = "Upgrade the driver, use an older base image, or set NVIDIA_DISABLE_REQUIRE=true if the other checks pass."
    return finding(name, Outcome.FAIL, message, evidence, fix, host=host)


def _holds(case: Case, host: Host, term: Term) -> bool | None:
    if term.key == "brand":
        known = host.gpu is not None and bool(host.gpu.line)
        return (
            (term.value.lower() in BRANDS[host.gpu.line]) == (term.comparison == "=")
            if known and host.gpu
            else None
        )
    if term.key == "arch":
        return term.holds_for_version(divmod(host.gpu.sm, 10)) if host.gpu else None
    if host.driver is None:
        return None
    if term.key == "driver":
        return _between(term, numbers(host.driver), complete=len(numbers(host.driver)) > 1)
    toolkit = toolkit_of_driver(case, host.driver)
    if toolkit is None:
        return term.holds_for_version((8,))  # older than the whole table
    lowest, highest = (
        numbers(toolkit.release),
        (1 << 30,) if is_past_the_table(case, host.driver) else numbers(toolkit.release),
    )
    return _agreed(term, lowest, highest)


def _between(term: Term, version: tuple[int, ...], complete: bool) -> bool | None:
    """A bare branch stands for any of its releases."""
    return (
        term.holds_for_version(version)
        if complete
        else _agreed(term, (*version, 0, 1), (*version, 1 << 30))
    )


def _agreed(term: Term, lowest: tuple[int, ...], highest: tuple[int, ...]) -> bool | None:
    inside = lowest < numbers(term.value) < highest
    answer = term.holds_for_version(lowest)
    return answer if answer == term.holds_for_version(highest) and not inside else None


@rule("driver-capabilities")
def driver_capabilities(case: Case) -> Iterator[Finding]:
    """NVIDIA_DRIVER_CAPABILITIES leaves out a part of the driver that the job needs.

    Cause: The legacy hook injects only what this variable lists: libcuda comes with `compute`, NVML, which NCCL
    needs, with `utility`, the video decoder with `video` and OptiX with `graphics`. Unset, it means
    `utility,compute`. An unknown name aborts the start. CDI injects everything.
    With no host declared, the legacy hook is assumed.

    Fix: Add the capability, or set the variable to `all`.
    """
    hosts: list[Host | None] = [host for host in case.hosts("cuda") if host.runtime == "docker"]
    if not case.matrix.hosts and case.facts.system.at_rest:
        hosts = [None]
    value = case.facts.env.get(_CAPABILITIES, "")
    legacy = _CAPABILITIES not in case.facts.env and _is_legacy(case.facts.env)
    given = {
        word.strip() for word in (value or ("all" if legacy else "utility,compute")).split(",")
    } - {""}
    needed = {"compute": "CUDA"} if "cuda" in (*stacks_used(case), case.matrix.accelerator) else {}
    if (
        needed and case.matrix.require.get("nccl") is not None
    ):  # it opens NVML by name, and stops without it
        needed["utility"] = "NCCL"
    for entry in filter(case.declares, case.entry_points):
        for capability, libraries in CAPABILITY_LIBRARIES.items():
            if any(name.startswith(libraries) for name in entry.host_provided):
                needed[capability] = entry.label
    strange, lacking = sorted(given - {*CAPABILITIES}), sorted(set(needed) - given)
    for host in hosts if "all" not in given and (strange or lacking) else ():
        evidence = [line("value", value or "unset, which means utility,compute")]
        fix = f"Set {_CAPABILITIES}={','.join(sorted({*needed, *given} & {*CAPABILITIES}) or ['compute', 'utility'])}"
        if strange:
            message = f"The container will not start: {_CAPABILITIES} holds {listed(strange)}, which is no capability."
        else:
            message = (
                f"{_CAPABILITIES} lacks {lacking[0]}, so the runtime leaves out the libraries that "
                f"{needed[lacking[0]]} needs."
            )
        yield finding(_CAPABILITIES, Outcome.FAIL, message, evidence, fix, host=host)
