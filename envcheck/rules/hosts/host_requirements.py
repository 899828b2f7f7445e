"""What the target needs of a host, for when none is declared."""

from collections.abc import Iterator

from envcheck.core.findings import Evidence, Finding, Outcome, line
from envcheck.core.subjects.device.gpus import Gpu
from envcheck.core.version import numbers
from envcheck.model.case import Case
from envcheck.model.nvidia.architecture import Fit, fit, is_specialised, vendor_floor
from envcheck.model.nvidia.toolkits import toolkit_of, uses
from envcheck.model.rocm.kernels import needs
from envcheck.model.rule_names import HOST_NEEDS
from envcheck.model.stacks import device_code, stacks_used
from envcheck.model.wording import listed
from envcheck.rules.engine.define import finding, rule
from envcheck.rules.nvidia.container import requirements


@rule(HOST_NEEDS)
def host_needs(case: Case) -> Iterator[Finding]:
    """What the target needs of a host: its lowest driver, and the GPUs that it has code for.

    Cause: No host is declared, so none was judged. The GPUs are those on which every framework's main
    library, and everything declared, has code.

    Fix: Declare your machines with `--host` or `[hosts.*]`, for a verdict on each.
    """
    if case.matrix.hosts:
        return
    fix = "For a verdict, declare your machines: --host gpu=H100,driver=580.65.06"
    if "cuda" in stacks_used(case):
        yield finding(
            "cuda", Outcome.SKIP, "No NVIDIA host is declared.", [*_driver(case), *_gpus(case)], fix
        )
    gfx = needs(case)
    if gfx is not None:
        evidence = [line("GPUs", ", ".join(gfx) or "none is known to have code in every library")]
        yield finding(
            "rocm",
            Outcome.SKIP,
            "No AMD host is declared.",
            evidence,
            "For a verdict, declare your machines: --host gpu=MI300X",
        )


def _driver(case: Case) -> Iterator[Evidence]:
    for use in uses(case)[:1]:
        toolkit = toolkit_of(case, use.version)
        yield line(
            "driver",
            f"{toolkit.floor} or later: {use.clause}"
            if toolkit
            else f"not known: {use.clause}, which is not in the table",
        )
    for name, expression in requirements(case.facts.env).items():
        yield line(
            "runtime",
            "Docker's legacy hook also asks for "
            f"{expression.split()[0]}{' or a listed alternative' * (len(expression.split()) > 1)} ({name})",
        )


def _gpus(case: Case) -> Iterator[Evidence]:
    owned = device_code(case, "cuda")
    owned = [each for each in owned if each.vital] or owned
    libraries = [each.code for each in owned if not is_specialised(case, each)] or [
        each.code for each in owned
    ]
    lowest = vendor_floor(case)[0]
    if not libraries:
        if lowest:
            yield line(
                "GPUs", f"sm_{lowest} and later, by NVIDIA's table; no other device code was found"
            )
        return
    models: dict[str, Gpu] = {}
    for gpu in case.matrix.vendor.all_gpus:
        if gpu.stack == "cuda" and gpu.line not in ("jetson", "") and gpu.sm >= lowest:
            models.setdefault(gpu.arch, gpu)
    groups: dict[str, list[str]] = {}
    for arch, gpu in sorted(models.items(), key=lambda item: item[1].sm):
        label = _label([fit(case, library, gpu, None) for library in libraries])
        groups.setdefault(label, []).append(f"{arch} ({gpu.model})")
    yield line("GPUs", ", ".join(groups.pop("", ["none natively"])))
    for label, names in groups.items():
        if label != "no code":
            yield line("", f"{label}: {listed(names, 20)}")


def _label(fits: list[Fit]) -> str:
    states = {each.state for each in fits}
    if states & {"none", "unknown"}:
        return "no code" if "none" in states else "cannot be told"
    driver = max((each.driver or "" for each in fits), key=numbers)
    return f"through PTX, with driver {driver} or later" if driver else ""
