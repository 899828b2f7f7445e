"""What the target needs of a host, for when none is declared."""

from collections.abc import Iterator

from envcheck.core.facts.device import DeviceCode
from envcheck.core.findings import Evidence, Finding, Outcome, line
from envcheck.core.subjects.device.gpus import Gpu
from envcheck.core.version import version_numbers
from envcheck.model.case import Case
from envcheck.model.nvidia.architecture import Fit, is_specialised, judge_fit, vendor_floor
from envcheck.model.nvidia.cuda_uses import find_cuda_uses
from envcheck.model.nvidia.toolkits import toolkit_of
from envcheck.model.rocm.kernels import supported_targets
from envcheck.model.rule_names import HOST_NEEDS
from envcheck.model.stacks import loaded_device_code, stacks_used
from envcheck.model.wording import format_list
from envcheck.rules.engine.define import finding, rule
from envcheck.rules.nvidia.container import read_requirements

# Two of the ways in which a GPU is supported. The others are shown as they are worded.
_NATIVE = "native"
_NO_CODE = "no code"


@rule(HOST_NEEDS)
def host_needs(case: Case) -> Iterator[Finding]:
    """What the target needs from a host: the minimum driver, and the GPUs that it has code for.

    Cause: No host is declared, so none was checked. The GPUs are those on which every framework's
    main library, and everything declared, has code.

    Fix: Declare your machines with `--host` or `[hosts.*]`, for a verdict on each.
    """
    if case.matrix.hosts:
        return

    if "cuda" in stacks_used(case):
        yield finding(
            subject="cuda",
            outcome=Outcome.SKIP,
            message="No NVIDIA host is declared.",
            evidence=[*_describe_driver(case), *_describe_nvidia_gpus(case)],
            fix="For a verdict, declare your machines: --host gpu=H100,driver=580.65.06",
        )

    amd_targets = supported_targets(case)
    if amd_targets is not None:
        gpus = ", ".join(amd_targets) or "none is known to have code in every library"
        yield finding(
            subject="rocm",
            outcome=Outcome.SKIP,
            message="No AMD host is declared.",
            evidence=[line("GPUs", gpus)],
            fix="For a verdict, declare your machines: --host gpu=MI300X",
        )


def _describe_driver(case: Case) -> Iterator[Evidence]:
    """Yield the lowest NVIDIA driver for the target, and what its variables ask of the runtime."""
    cuda_uses = find_cuda_uses(case)
    if cuda_uses:
        use = cuda_uses[0]
        toolkit = toolkit_of(case, use.version)
        if toolkit:
            yield line("driver", f"{toolkit.floor} or later: {use.clause}")
        else:
            yield line("driver", f"not known: {use.clause}, which is not in the table")

    for variable, expression in read_requirements(case.facts.env).items():
        constraint, *alternatives = expression.split()
        if alternatives:
            constraint += " or a listed alternative"
        yield line("runtime", f"Docker's legacy hook also asks for {constraint} ({variable})")


def _describe_nvidia_gpus(case: Case) -> Iterator[Evidence]:
    """Yield the GPUs that the target runs on natively, and then those that it may run on."""
    libraries = _find_deciding_libraries(case)
    lowest_sm = vendor_floor(case).sm

    if not libraries:
        if lowest_sm:
            text = f"sm_{lowest_sm} and later, by NVIDIA's table; no other device code was found"
            yield line("GPUs", text)
        return

    gpus_by_support: dict[str, list[str]] = {}
    for gpu in _choose_example_gpus(case, lowest_sm):
        fits = [judge_fit(case, library, gpu, driver=None) for library in libraries]
        support = _describe_support(fits)
        gpus_by_support.setdefault(support, []).append(f"{gpu.arch} ({gpu.model})")

    native = gpus_by_support.pop(_NATIVE, ["none natively"])
    yield line("GPUs", ", ".join(native))

    for support, names in gpus_by_support.items():
        if support != _NO_CODE:
            yield line("", f"{support}: {format_list(names, most=20)}")


def _find_deciding_libraries(case: Case) -> list[DeviceCode]:
    """Return the libraries that must have code for a GPU.

    They are the vital ones that are not for a single generation, as far as there are such.
    """
    loaded = loaded_device_code(case, "cuda")
    vital = [owned for owned in loaded if owned.essential] or loaded
    general = [owned for owned in vital if not is_specialised(case, owned)] or vital

    return [owned.code for owned in general]


def _choose_example_gpus(case: Case, lowest_sm: int) -> list[Gpu]:
    """Return one NVIDIA GPU for each architecture from `lowest_sm` on, the oldest first."""
    gpu_by_arch: dict[str, Gpu] = {}
    for gpu in case.matrix.vendor.all_gpus:
        if gpu.stack == "cuda" and gpu.line not in ("jetson", "") and gpu.sm >= lowest_sm:
            gpu_by_arch.setdefault(gpu.arch, gpu)

    return sorted(gpu_by_arch.values(), key=lambda gpu: gpu.sm)


def _describe_support(fits: list[Fit]) -> str:
    """Return how a GPU is supported, given how each library fits it."""
    states = {library_fit.state for library_fit in fits}
    if "none" in states:
        return _NO_CODE
    if "unknown" in states:
        return "cannot be determined"

    driver = max((library_fit.driver or "" for library_fit in fits), key=version_numbers)
    if driver:
        return f"through PTX, with driver {driver} or later"
    return _NATIVE
