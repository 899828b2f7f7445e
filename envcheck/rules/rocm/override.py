"""HSA_OVERRIDE_GFX_VERSION, which makes the runtime load the code of another GPU."""

import re
from collections.abc import Iterator

from envcheck.core.findings import Finding, Outcome
from envcheck.core.subjects.rocm.data import GENERIC, OVERRIDE, overridden_processor
from envcheck.matrix import Host
from envcheck.model.case import Case
from envcheck.model.rocm.targets import GfxTarget
from envcheck.rules.engine.define import finding


def malformed(case: Case, host: Host | None) -> Iterator[Finding]:
    for name, value in _overrides(case).items():
        if overridden_processor(value) is None:
            message = f'{name} is "{value}", which ROCm\'s runtime refuses, so it finds no GPU.'
            fix = f"Unset {name}, or write three decimal numbers: 10.3.0 for gfx1030, 9.0.10 for gfx90a."
            yield finding(name, Outcome.FAIL, message, (), fix, host=host)


def presented(case: Case, host: Host, gpu: GfxTarget) -> dict[GfxTarget, str]:
    """Each target that the runtime may take the host's GPU for, and the variable that makes it, if any."""
    overrides = _overrides(case)
    general = OVERRIDE if OVERRIDE in overrides else ""
    nodes = case.facts.rocm.nodes if case.facts.rocm and host.runtime == "none" else {}
    own = [
        f"{OVERRIDE}_{n}"
        for n, target in nodes.items()
        if GfxTarget.parse(target).processor == gpu.processor
    ]
    # The node numbers of a declared host are not known, so any variable for one node may be this GPU's.
    names = [name if name in overrides else general for name in own] or [general, *overrides]
    targets: dict[GfxTarget, str] = {}
    for name in names:
        processor = (overridden_processor(overrides[name]) if name else None) or gpu.processor
        target = gpu._replace(processor=processor).in_job(case.facts.env)
        targets.setdefault(target, name if processor != gpu.processor else "")
    return targets


def misfit(
    case: Case, host: Host, gpu: GfxTarget, target: GfxTarget, variable: str
) -> Finding | None:
    """GPUs that share a generic target share their instructions. Those of different generations do not."""
    if not variable or any(
        {gpu.processor, target.processor} <= set(family) for family in GENERIC.values()
    ):
        return None
    message = f"{variable}={case.facts.env[variable]} makes {gpu.processor} run code for {target.processor}"
    fix = f"Unset {variable} in the image, and set it only on the hosts that need it."
    if gpu.generation != target.generation:
        return finding(
            variable, Outcome.FAIL, f"{message}, a GPU of another generation.", (), fix, host=host
        )
    return finding(
        variable, Outcome.WARN, f"{message}, whose instructions differ in part.", (), fix, host=host
    )


def _overrides(case: Case) -> dict[str, str]:
    return {
        name: value
        for name, value in case.facts.env.items()
        if re.fullmatch(rf"{OVERRIDE}(_\d+)?", name)
    }
