"""The rule about NVIDIA_DRIVER_CAPABILITIES, which tells the legacy hook what to inject."""

from collections.abc import Iterator, Sequence

from envcheck.core.findings import Finding, Outcome, line
from envcheck.core.loader.host_libraries import CAPABILITIES, CAPABILITY_LIBRARIES
from envcheck.matrix import Host
from envcheck.model.case import Case
from envcheck.model.stacks import stacks_used
from envcheck.model.wording import format_list
from envcheck.rules.engine.define import finding, rule
from envcheck.rules.nvidia.container import is_legacy_image

_VARIABLE = "NVIDIA_DRIVER_CAPABILITIES"
_DEFAULT = "utility,compute"


@rule("driver-capabilities")
def driver_capabilities(case: Case) -> Iterator[Finding]:
    """NVIDIA_DRIVER_CAPABILITIES leaves out a part of the driver that the job needs.

    Cause: The legacy hook injects only what this variable lists: libcuda comes with `compute`,
    NVML, which NCCL needs, with `utility`, the video decoder with `video` and OptiX with
    `graphics`. Unset, it means `utility,compute`. An unknown name aborts the start. CDI injects
    everything. With no host declared, the legacy hook is assumed.

    Fix: Add the capability, or set the variable to `all`.
    """
    given = _read_capabilities(case.facts.env)
    if "all" in given:
        return

    needed = _find_needed_capabilities(case)
    invalid = sorted(given.difference(CAPABILITIES))
    missing = sorted(needed.keys() - given)

    if invalid:
        message = (
            f"The container will not start: {_VARIABLE} contains {format_list(invalid)}, "
            "which is not a valid capability."
        )
    elif missing:
        message = (
            f"{_VARIABLE} lacks {missing[0]}, so the runtime leaves out the libraries that "
            f"{needed[missing[0]]} needs."
        )
    else:
        return

    evidence = [line("value", case.facts.env.get(_VARIABLE) or f"unset, which means {_DEFAULT}")]
    corrected = sorted(given.union(needed).intersection(CAPABILITIES)) or ["compute", "utility"]
    fix = f"Set {_VARIABLE}={','.join(corrected)}"

    for host in _find_hosts_with_hook(case):
        yield finding(_VARIABLE, Outcome.FAIL, message, evidence, fix=fix, host=host)


def _find_hosts_with_hook(case: Case) -> Sequence[Host | None]:
    """Return the hosts that use the legacy hook. None is the one assumed if none is declared."""
    if not case.matrix.hosts and case.facts.system.at_rest:
        return [None]
    return [host for host in case.hosts("cuda") if host.runtime == "docker"]


def _read_capabilities(env: dict[str, str]) -> set[str]:
    if _VARIABLE not in env and is_legacy_image(env):
        return {"all"}

    value = env.get(_VARIABLE) or _DEFAULT
    return {word.strip() for word in value.split(",")} - {""}


def _find_needed_capabilities(case: Case) -> dict[str, str]:
    """Return each capability that the job needs, with the name of what needs it."""
    needed = {}
    if "cuda" in stacks_used(case) or case.matrix.accelerator == "cuda":
        needed["compute"] = "CUDA"

        # NCCL opens NVML by name, and stops without it.
        if case.matrix.require.get("nccl") is not None:
            needed["utility"] = "NCCL"

    for entry in filter(case.declares, case.entry_points):
        for capability, libraries in CAPABILITY_LIBRARIES.items():
            if any(name.startswith(libraries) for name in entry.host_provided):
                needed[capability] = entry.label

    return needed
