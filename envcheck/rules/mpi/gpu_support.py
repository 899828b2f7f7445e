"""What is known of an MPI library's support for buffers in GPU memory."""

from envcheck.core.facts.mpi import GpuSupport, MpiLibrary
from envcheck.core.findings import Evidence, file_line, line
from envcheck.core.kinds import Stack
from envcheck.model.mpi import format_setting, variables_among

_ANSWERS = {True: "yes", False: "no", None: "not observed"}


def get_support(library: MpiLibrary, stack: Stack) -> GpuSupport:
    """Return a library's support for one kind of GPU, even if that was not examined."""
    return library.gpu.get(stack, GpuSupport(evidence="it was not examined"))


def describe_support(library: MpiLibrary, stack: Stack) -> list[Evidence]:
    """Return the lines that say whether the support is built, enabled and seen to work."""
    support = get_support(library, stack)
    source = format_setting(support.setting) if support.setting else "the default"

    variables = variables_among(support.setting)
    switch_variable = support.switch.partition("=")[0]
    if switch_variable:
        variables.append(switch_variable)

    return [
        file_line("library", library.path),
        line("built", f"{_ANSWERS[support.built]}: {support.evidence}"),
        line("enabled", f"{_ANSWERS[support.enabled]}: {source}", variables=variables),
        line("works", _ANSWERS[support.seen]),
    ]
