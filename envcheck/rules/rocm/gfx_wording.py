"""The wording of gfx-target's findings.

Each `explain_` function takes libraries of one subject, and returns a message and a fix.
"""

from envcheck.core.findings import Evidence, line
from envcheck.model.rocm.kernels import AmdKernels
from envcheck.model.rocm.targets import GfxTarget, runs_on_gpu, sorted_target_names
from envcheck.model.wording import base_name, format_count, format_list


def explain_covered(group: list[AmdKernels], gpu: GfxTarget) -> tuple[str, str]:
    libraries = format_count(len(_list_distinct_paths(group)), "library", "libraries")
    return f"{_name_owner(group)} has code for {gpu} in {libraries}.", ""


def explain_unreadable(group: list[AmdKernels], gpu: GfxTarget) -> tuple[str, str]:
    names = _join_file_names(_list_distinct_paths(group))
    message = (
        f"Cannot determine whether {_name_owner(group)} runs on {gpu}: "
        f"the code of {names} could not be read."
    )
    fix = (
        "Reinstall the library if it is damaged. Otherwise try it on that GPU, "
        "and waive this finding."
    )
    return message, fix


def explain_unstated_features(group: list[AmdKernels], gpu: GfxTarget) -> tuple[str, str]:
    built_for = []
    for kernels in group:
        built_for += [code for code in kernels.code if gpu.processor in code.processors]

    files_have = _say_files_have(_list_distinct_paths(group))
    message = (
        f"{_name_owner(group)} runs on {gpu} in some settings only: "
        f"{files_have} {format_list(sorted_target_names(built_for))}."
    )

    example = next(refined for refined in gpu.refinements() if runs_on_gpu(group[0].code, refined))
    fix = f"Specify the host's features as rocminfo prints them, such as --host gpu={example}."
    return message, fix


def explain_missing_code(
    group: list[AmdKernels], gpu: GfxTarget, *, is_fatal: bool
) -> tuple[str, str]:
    without_code = [kernels.path for kernels in group if kernels.tensile is None]
    without_tensile = [
        kernels for kernels in group if kernels.tensile and kernels.path not in without_code
    ]

    clauses = []
    fixes = []
    if without_code:
        clauses.append(f"{_say_files_have(without_code)} no code for it")
        fixes.append(
            f"Install a build for {gpu}, "
            "or build with it in PYTORCH_ROCM_ARCH, GPU_TARGETS or --offload-arch."
        )
    if without_tensile:
        paths = [kernels.path for kernels in without_tensile]
        clauses.append(f"{_say_files_have(paths)} no Tensile files for it")
        fixes.append(_suggest_restoring(without_tensile[0], f"those for {gpu.processor}"))

    effect = "will fail" if is_fatal else "has parts that cannot run"
    message = f"{_name_owner(group)} {effect} on {gpu}: {', and '.join(clauses)}."
    return message, " ".join(fixes)


def explain_no_tensile_files(group: list[AmdKernels]) -> tuple[str, str]:
    names = _join_file_names([kernels.path for kernels in group])
    message = f"{_name_owner(group)} loads {names} with no Tensile files for any GPU."
    return message, _suggest_restoring(group[0], "them")


def _suggest_restoring(kernels: AmdKernels, missing_files: str) -> str:
    tensile = kernels.tensile
    assert tensile is not None

    if tensile.variable:
        return (
            f"Unset {tensile.variable}, "
            f"or point it at a directory of Tensile files that contains {missing_files}."
        )
    return (
        f"Install a {base_name(kernels.path)} with its Tensile files, "
        f"or restore {missing_files} to {tensile.folder}."
    )


def describe_kernels(label: str, kernels: AmdKernels) -> Evidence:
    """Return a line that says where a library's kernels are, and which targets they are for."""
    location = ""
    variables = []
    if kernels.tensile:
        location = kernels.tensile.folder
        if kernels.tensile.variable:
            location += f" (by {kernels.tensile.variable})"
            variables.append(kernels.tensile.variable)

    notes = []
    if kernels.code:
        notes.append(f"has {', '.join(sorted_target_names(kernels.code))}")
    if kernels.unknown:
        notes.append(kernels.unknown)

    text = f"{location or kernels.path}  {'; '.join(notes) or 'has none'}"
    return line(label, text, paths=[kernels.path], variables=variables)


def _name_owner(group: list[AmdKernels]) -> str:
    entry = group[0].entry
    return entry.package if entry.kind == "extension" else entry.label


def _list_distinct_paths(group: list[AmdKernels]) -> list[str]:
    return list(dict.fromkeys(kernels.path for kernels in group))


def _join_file_names(paths: list[str]) -> str:
    return format_list([base_name(path) for path in paths])


def _say_files_have(paths: list[str]) -> str:
    """Return "liba.so has" or "liba.so and libb.so have"."""
    verb = "has" if len(paths) == 1 else "have"
    return f"{_join_file_names(paths)} {verb}"
