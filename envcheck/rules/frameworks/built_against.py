"""What frameworks were built against, compared with what they load."""

from collections.abc import Iterator

from envcheck.core.components.table import BY_NAME
from envcheck.core.facts.components import Installation
from envcheck.core.facts.loading import EntryPoint
from envcheck.core.findings import Finding, Outcome, file_line
from envcheck.core.frameworks.registry import BY_PACKAGE
from envcheck.core.version import numbers
from envcheck.model.case import Case
from envcheck.model.wording import copies, prefer
from envcheck.rules.engine.define import finding, rule
from envcheck.rules.loader.faults import faults, is_gpu_optional


@rule("built-against")
def built_against(case: Case) -> Iterator[Finding]:
    """A framework loads an older library, or another CUDA major, than it was built against.

    Cause: Symbols resolve, so the import passes. torch, TensorFlow and JAX check cuDNN's release at the first
    convolution, and stop if its minor is older than theirs. A cuDNN for another CUDA major opens that
    major's libraries.

    Fix: Install the release that the framework's wheel requires, and keep older copies off the search path.
    """
    for build, entry, name, copy in older_than_built(case):
        title, wanted = BY_NAME[name].title, case.builds[build].libraries[name]
        message = (
            f"{build} was built against {title} {wanted} and loads {copy.version}, "
            f"so it stops at its first use of {title}."
        )
        library = next(each for each in entry.libraries if each.copy.path == copy.path)
        evidence = copies(
            case.facts, [("loads", library.copy), *(("hidden", each) for each in library.hidden)]
        )
        fix = (
            prefer(library.copy, library.hidden[0])
            if library.hidden
            else f"Install {title} {wanted} or later."
        )
        yield finding(f"{name} for {build}", Outcome.FAIL, message, evidence, fix, subjects=[name])
    overwritten = {
        path
        for clobber in (case.facts.python.clobbers if case.facts.python else ())
        for path in clobber.files
    }
    for entry in case.of_kind("import"):
        build_of = case.builds.get(entry.package)
        major = (
            build_of.accelerator_version.partition(".")[0]
            if build_of and build_of.accelerator == "cuda"
            else ""
        )
        for copy in _loaded(case, entry, "cudnn") if major else ():
            if copy.built_for and copy.built_for != major and copy.path not in overwritten:
                message = f"{entry.package} is built for CUDA {major}, and loads a cuDNN for CUDA {copy.built_for}."
                yield finding(
                    f"cudnn of {entry.package}",
                    Outcome.FAIL,
                    message,
                    [file_line("loads", copy.path)],
                    f"Install cuDNN for CUDA {major} in its place.",
                    subjects=["cudnn"],
                )


def older_than_built(case: Case) -> Iterator[tuple[str, EntryPoint, str, Installation]]:
    if case.matrix.accelerator == "none":
        return
    blamed = {fault.problem.provider.path for fault in faults(case) if fault.problem.provider}
    for entry in case.of_kind("import"):
        build = case.builds.get(entry.name)
        for name, wanted in (
            build.libraries.items()
            if build and not _skips_version_check(case, build.framework)
            else ()
        ):
            for copy in _loaded(case, entry, name):
                loaded = numbers(copy.version or "")[:2]
                if len(loaded) == 2 and loaded < numbers(wanted)[:2] and copy.path not in blamed:
                    yield entry.name, entry, name, copy


def _skips_version_check(case: Case, package: str) -> bool:
    variable = BY_PACKAGE[package].skip_version_check if package in BY_PACKAGE else ""
    return bool(variable) and case.facts.env.get(variable) == "1"


def _loaded(case: Case, entry: EntryPoint, name: str) -> list[Installation]:
    component = None if _stays_on_cpu(case, entry) else case.facts.components.get(name)
    return [
        copy
        for copy in (component.installations if component else ())
        if entry.label in copy.loaded_by
    ]


def _stays_on_cpu(case: Case, entry: EntryPoint) -> bool:
    """TensorFlow without its CUDA, where that is no failure, never uses the cuDNN that it would find."""
    own = (
        fault for fault in faults(case) if fault.entry is entry and fault.problem.kind == "missing"
    )
    return is_gpu_optional(entry) and any(fault.outcome is not Outcome.FAIL for fault in own)
