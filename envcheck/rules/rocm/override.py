"""HSA_OVERRIDE_GFX_VERSION, which makes the runtime load the code of another GPU.

With the suffix _N, it applies only to the GPU that is node N of the kernel driver.
"""

import re

from envcheck.core.findings import Finding, Outcome
from envcheck.core.subjects.rocm.data import GENERIC_TARGETS, OVERRIDE_VARIABLE, parse_gfx_override
from envcheck.matrix import Host
from envcheck.model.case import Case
from envcheck.model.rocm.targets import GfxTarget
from envcheck.rules.engine.define import finding

_OVERRIDE_VARIABLE = re.compile(rf"{OVERRIDE_VARIABLE}(_\d+)?")


def report_invalid_overrides(case: Case, host: Host | None = None) -> list[Finding]:
    """Return a failure for each override whose value the runtime refuses."""
    failures = []
    for name, value in _read_overrides(case).items():
        if parse_gfx_override(value) is not None:
            continue

        message = f'{name} is "{value}", which ROCm\'s runtime rejects, so it finds no GPU.'
        fix = (
            f"Unset {name}, or write three decimal numbers: 10.3.0 for gfx1030, 9.0.10 for gfx90a."
        )
        failures.append(finding(name, Outcome.FAIL, message, fix=fix, host=host))

    return failures


def find_apparent_targets(case: Case, host: Host, gpu: GfxTarget) -> dict[GfxTarget, str]:
    """Return each target that the runtime may take the host's GPU for.

    Each comes with the variable that makes it so, or with "" if it is the GPU's own processor.
    """
    targets: dict[GfxTarget, str] = {}
    for variable in _list_variables_for_gpu(case, host, gpu):
        processor = gpu.processor
        if variable:
            processor = parse_gfx_override(case.facts.env[variable]) or gpu.processor

        target = gpu._replace(processor=processor).in_job(case.facts.env)
        targets.setdefault(target, variable if processor != gpu.processor else "")

    return targets


def _list_variables_for_gpu(case: Case, host: Host, gpu: GfxTarget) -> list[str]:
    """Return the overrides that may apply to a GPU. "" stands for the case that none does."""
    overrides = _read_overrides(case)
    general = OVERRIDE_VARIABLE if OVERRIDE_VARIABLE in overrides else ""

    variables = []
    if case.facts.rocm and host.runtime == "none":
        for number, target in case.facts.rocm.nodes.items():
            if GfxTarget.parse(target).processor == gpu.processor:
                for_node = f"{OVERRIDE_VARIABLE}_{number}"
                variables.append(for_node if for_node in overrides else general)

    # A declared host's node numbers are not known, so any variable for one node may be this GPU's.
    return variables or [general, *overrides]


def check_override(
    case: Case, host: Host, gpu: GfxTarget, target: GfxTarget, *, variable: str
) -> Finding | None:
    """Return a finding if a variable makes a GPU run the code of a target that it does not fit."""
    if not variable or _has_same_instructions(gpu, target):
        return None

    if gpu.generation != target.generation:
        outcome = Outcome.FAIL
        difference = "a GPU of a different generation"
    else:
        outcome = Outcome.WARN
        difference = "whose instructions differ in part"

    setting = f"{variable}={case.facts.env[variable]}"
    message = f"{setting} makes {gpu.processor} run code for {target.processor}, {difference}."
    fix = f"Unset {variable} in the image, and set it only on the hosts that need it."
    return finding(variable, outcome, message, fix=fix, host=host)


def _has_same_instructions(gpu: GfxTarget, other: GfxTarget) -> bool:
    """Return whether two GPUs share a generic target, and so their instructions."""
    return any(
        gpu.processor in family and other.processor in family for family in GENERIC_TARGETS.values()
    )


def _read_overrides(case: Case) -> dict[str, str]:
    env = case.facts.env
    return {name: value for name, value in env.items() if _OVERRIDE_VARIABLE.fullmatch(name)}
