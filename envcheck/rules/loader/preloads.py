"""Libraries that the job must open first, and preloads that the loader ignores."""

import posixpath
from collections.abc import Iterator

from envcheck.core.facts.loading import EntryPoint
from envcheck.core.findings import Finding, Outcome, file_line
from envcheck.core.frameworks.registry import BY_MODULE
from envcheck.model.case import Case
from envcheck.model.reach import find_need
from envcheck.model.wording import format_list
from envcheck.rules.engine.define import finding, rule


@rule("library-preload")
def library_preload(case: Case) -> Iterator[Finding]:
    """Libraries load only if the job opens them first, or a preload is ignored.

    Cause: ONNX Runtime does not search NVIDIA's wheels, and falls back to the CPU without an error.
    With `accelerator` in the matrix that fails, unless the job's code preloads them or another
    framework may have loaded them. The loader skips an LD_PRELOAD entry that it cannot open.

    Fix: Call `onnxruntime.preload_dlls()` before making a session, or put the wheels' directories
    on LD_LIBRARY_PATH. Remove or correct the LD_PRELOAD entry.
    """
    if case.matrix.accelerator != "none":
        for entry in case.entries_of_kind("import"):
            yield from _report_needed_preload(case, entry)

    yield from _report_ignored_preloads(case.facts.search_path.ignored_preloads)


def _report_needed_preload(case: Case, entry: EntryPoint) -> Iterator[Finding]:
    """Yield a finding if a framework finds libraries only after the job has had it preload them."""
    if entry.name not in BY_MODULE or entry.name in case.facts.reach.preloading:
        return

    call = BY_MODULE[entry.name].preload_call
    libraries = [library for library in entry.libraries if library.copy.via == "package"]
    if not call or not libraries:
        return

    names = format_list([library.name for library in libraries])
    paths = [library.copy.path for library in libraries]
    directories = dict.fromkeys(map(posixpath.dirname, paths))

    fix = f"Call {call} first, or add {':'.join(directories)} to LD_LIBRARY_PATH."
    if not case.facts.reach.is_followed:
        fix += " If the job does call it, state its command with --command."

    is_required = case.matrix.accelerator is not None and find_need(case, entry) != "none"
    is_failure = is_required and not _are_loaded_by_another(case, entry, paths)

    yield finding(
        subject=entry.name,
        outcome=Outcome.FAIL if is_failure else Outcome.WARN,
        message=(
            f"{entry.name} finds {names} only after {call}, and otherwise falls back to the CPU."
        ),
        evidence=[file_line("found", path) for path in paths],
        fix=fix,
    )


def _are_loaded_by_another(case: Case, entry: EntryPoint, paths: list[str]) -> bool:
    """Return whether the job may have another import that loads these libraries before."""
    loaded: set[str] = set()
    for other in case.entries_of_kind("import"):
        if other.package != entry.package and find_need(case, other) != "none":
            loaded.update(library.copy.path for library in other.libraries)

    return not loaded.isdisjoint(paths)


def _report_ignored_preloads(setting_by_name: dict[str, str]) -> Iterator[Finding]:
    # To the loader every word of a damaged file is a name, so such a file is reported only once.
    damaged = {setting for name, setting in setting_by_name.items() if not name.isprintable()}
    for setting in sorted(damaged):
        yield finding(
            subject=setting,
            outcome=Outcome.WARN,
            message=(
                f"{setting} is damaged: it is not text. "
                "Every program prints an error for each word of it."
            ),
            fix=f"Remove {setting}, or write it again.",
        )

    for name, setting in setting_by_name.items():
        if setting in damaged:
            continue

        yield finding(
            subject=name,
            outcome=Outcome.WARN,
            message=(
                f"{setting} names {name}, which cannot be loaded. "
                "Every program prints an error and runs without it."
            ),
            fix=f"Install it, or remove it from {setting}.",
            variables=[setting],
            paths=[setting],
        )
