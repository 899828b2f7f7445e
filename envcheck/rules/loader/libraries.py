"""Libraries that the loader does not find, or refuses."""

import posixpath
from collections.abc import Iterator
from dataclasses import replace

from envcheck.core.facts.loading import Problem
from envcheck.core.findings import Evidence, Finding, Outcome, file_line, line
from envcheck.core.frameworks.registry import BY_MODULE
from envcheck.matrix import Waiver
from envcheck.model.case import Case
from envcheck.model.wording import base, copies, listed, titled
from envcheck.rules.engine.define import finding, rule
from envcheck.rules.engine.tags import Tag
from envcheck.rules.loader.fault_findings import grouped, report
from envcheck.rules.loader.faults import Fault
from envcheck.rules.nvidia.driver_files import baked_files

_PASSED = {
    "denied": "may not be read by the job's user",
    "foreign": "is built for another CPU",
    "stale": "is in ld.so.cache, and gone",
    "dangling": "is a link that leads nowhere",
    "uncached": "is not in ld.so.cache",
}


@rule("library-missing", tags=[Tag.LOADING])
def library_missing(case: Case) -> Iterator[Finding]:
    """An import or a command needs a library that the loader does not find.

    Cause: The library is not installed, only another major version is, or its folder is on no search path.
    The driver's libraries come from the host and are never missing. Libraries that one entry point lacks
    for one reason share a finding, whose subject lists them all. Those that a waiver names are reported apart.

    Fix: Install the version that is needed, or put its folder on LD_LIBRARY_PATH or in /etc/ld.so.conf.d.
    """
    merged: dict[tuple[object, ...], list[Fault]] = {}
    for group in grouped(case, "library-missing"):
        first = group[0]
        folder = first.problem.better[0].folder if first.problem.better else ""
        reason = (
            folder,
            bool(first.problem.others),
            first.problem.absence,
            first.problem.denied_path,
            *first.problem.passed.values(),
        )
        waivers = case.matrix.waivers_of("library-missing", first.subject)
        merged.setdefault((first.entry.label, first.outcome, waivers, *reason), []).extend(group)

    for group in merged.values():
        libraries = tuple(sorted({fault.subject for fault in group}))
        for found in report(case, [group], _missing):
            yield replace(found, subjects=libraries)


def _missing(case: Case, group: list[Fault]) -> tuple[str, list[Evidence], str]:
    first, problem = group[0], group[0].problem
    problems = list({fault.subject: fault.problem for fault in reversed(group)}.values())[::-1]
    names = listed([base(each.name) for each in problems])
    needs = f"{first.effect}: {base(problem.consumer)} needs {names}"
    verb = "is" if len(problems) == 1 else "are"
    evidence = [
        text for each in problems for text in search_evidence(case, each, searched=each is problem)
    ]
    if first.outcome is Outcome.SKIP:
        fix = 'To require it, set accelerator = "cuda" in a matrix.'
        return (
            f"{first.entry.name} was not checked for the GPU: {names} {verb} not installed.",
            [],
            fix,
        )
    if problem.absence == "interpreter":
        message = f"{first.effect}: its first line names {problem.name}, which does not exist."
        return (
            message,
            [file_line("script", problem.consumer)],
            "Install that interpreter, or reinstall the script for the one that is there.",
        )
    if problem.absence is not None:
        why = "was installed, and is gone" if problem.absence == "installed" else "was never built"
        return (
            f"{first.effect}: {problem.name} {why}.",
            [],
            f"Reinstall {first.entry.package}, with all that it is built against already in place.",
        )
    if "denied" in problem.passed.values():
        user = case.facts.system.user or "the job's user"
        return (
            f"{needs}, and {user} may not read {problem.denied_path}.",
            evidence,
            f"Run: chmod -R a+rX {problem.denied_path}",
        )
    if problem.better:
        folder = problem.better[0].folder
        return (
            f"{needs}, which {verb} on no search path.",
            evidence,
            f"Add {folder} to LD_LIBRARY_PATH, or to /etc/ld.so.conf.d and run ldconfig.",
        )
    if problem.others:
        there = listed(list(dict.fromkeys(titled(case.facts, each.others[0]) for each in problems)))
        fix = f"Install a build of {first.entry.package or first.entry.name} for what is there, or install {names}."
        return f"{needs}, but what is installed is {there}.", evidence, fix
    return (
        f"{needs}, which {verb} not installed.",
        evidence,
        f"Install the package that provides {names}.",
    )


def search_evidence(case: Case, problem: Problem, searched: bool = True) -> list[Evidence]:
    variables = (
        ["LD_LIBRARY_PATH"] if problem.better else []
    )  # which could lead to the copy that is there
    evidence = [
        line(
            "needed",
            f"{problem.name} by {problem.consumer}",
            paths=[problem.consumer],
            variables=variables,
        )
    ]
    evidence += [
        line("passed", f"{path} {_PASSED.get(state, state)}", paths=[path])
        for path, state in problem.passed.items()
    ]
    evidence += copies(
        case.facts, (("found", copy) for copy in problem.better if copy.path not in problem.passed)
    )
    evidence += [file_line("other", path) for path in problem.others]
    return evidence + (
        [line("searched", listed(problem.searched, 12))] if searched and problem.searched else []
    )


@rule("library-damaged", tags=[Tag.LOADING])
def library_damaged(case: Case) -> Iterator[Finding]:
    """A library file is empty, cut short, built for another Python or no library at all.

    Cause: The loader stops at the first file of the right name, even an empty one. Empty files are left by
    `docker commit` of a container into which the driver was mounted, and by interrupted copies. One that no
    entry point loads is only a warning.

    Fix: Delete the file, so that the search goes on, or reinstall its package.
    """
    groups = grouped(case, "library-damaged")
    yield from report(case, groups, _damaged)
    loaded = {
        fault.problem.provider.path for group in groups for fault in group if fault.problem.provider
    }
    loaded |= set(baked_files(case))
    orphans = [path for path in case.facts.search_path.empty if path not in loaded]
    yield from _report_unused_empty_files(case, orphans)


def _report_unused_empty_files(case: Case, paths: list[str]) -> Iterator[Finding]:
    """Yield one warning for these files, and another for those that a waiver names."""
    all_files = "empty files"
    general_waivers = case.matrix.waivers_of("library-damaged", all_files)

    groups: dict[tuple[Waiver, ...], list[str]] = {}
    for path in paths:
        waivers = general_waivers or case.matrix.waivers_of("library-damaged", base(path))
        groups.setdefault(waivers, []).append(path)

    for waivers, group in groups.items():
        names = list(dict.fromkeys(map(base, group)))
        message = (
            f"Empty on the library search path, though no entry point loads them: {listed(names)}."
        )
        evidence = [file_line("empty", path) for path in group]

        if waivers == general_waivers:
            yield finding(all_files, Outcome.WARN, message, evidence, "Delete them.")
        else:
            subject = f"{all_files} {', '.join(names)}"
            yield finding(subject, Outcome.WARN, message, evidence, "Delete them.", subjects=names)


def _damaged(case: Case, group: list[Fault]) -> tuple[str, list[Evidence], str]:
    problem = group[0].problem
    path = problem.path
    if problem.is_for_other_python:
        fix = f"Reinstall {group[0].entry.package} with the job's Python."
        return (
            f"{group[0].effect}: {base(path)} is of no use, as {problem.detail}.",
            [file_line("file", path)],
            fix,
        )
    state = "is empty" if problem.kind == "empty" else f"cannot be loaded ({problem.detail})"
    rows = [
        *(("loads", copy) for copy in filter(None, [problem.provider])),
        *(("sound", copy) for copy in problem.better),
    ]
    reachable = any(copy.via != "elsewhere" for copy in problem.better)
    fix = (
        f"Delete {path}; the loader then finds the sound copy."
        if reachable
        else f"Reinstall the package of {path}, or delete the file if the host provides it."
    )
    return f"{group[0].effect}: {path} {state}.", copies(case.facts, rows), fix


@rule("executable-stack", tags=[Tag.LOADING])
def executable_stack(case: Case) -> Iterator[Finding]:
    """A library asks for an executable stack, which glibc 2.41 and later refuse to dlopen.

    Cause: It was linked with an assembly file that lacks a `.note.GNU-stack` section. Older glibc made the
    stack executable for it.

    Fix: Upgrade the package, or clear the flag with `patchelf --clear-execstack`.
    """

    def wording(case: Case, group: list[Fault]) -> tuple[str, list[Evidence], str]:
        problem = group[0].problem
        path = problem.path
        mark = (
            "is executable"
            if problem.marks_executable_stack
            else "is absent, which on x86-64 means executable"
        )
        message = f"{group[0].effect}: {base(path)} asks for an executable stack, which glibc 2.41 and later refuse."
        return (
            message,
            [line("file", f"{path}: PT_GNU_STACK {mark}", paths=[path])],
            f"Upgrade its package, or run: patchelf --clear-execstack {path}",
        )

    yield from report(case, grouped(case, "executable-stack"), wording)


@rule("library-preload")
def library_preload(case: Case) -> Iterator[Finding]:
    """Libraries load only if the job opens them first, or a preload is ignored.

    Cause: ONNX Runtime does not look in NVIDIA's wheels, and falls back to the CPU without an error. The
    loader passes over an LD_PRELOAD entry that it cannot open.

    Fix: Call `onnxruntime.preload_dlls()` before making a session, or put the wheels' folders on
    LD_LIBRARY_PATH. Remove or correct the LD_PRELOAD entry.
    """
    for entry in case.of_kind("import"):
        call = BY_MODULE[entry.name].preload_call if entry.name in BY_MODULE else ""
        rescued = [library for library in entry.libraries if library.copy.via == "package"]
        if call and rescued and case.matrix.accelerator != "none":
            folders = ":".join(
                dict.fromkeys(posixpath.dirname(library.copy.path) for library in rescued)
            )
            message = (
                f"{entry.name} finds {listed([each.name for each in rescued])} only after {call}, "
                "and otherwise falls back to the CPU."
            )
            evidence = [file_line("found", library.copy.path) for library in rescued]
            yield finding(
                entry.name,
                Outcome.WARN,
                message,
                evidence,
                f"Call {call} first, or add {folders} to LD_LIBRARY_PATH.",
            )
    yield from _ignored_preloads(case.facts.search_path.ignored_preloads)


def _ignored_preloads(ignored: dict[str, str]) -> Iterator[Finding]:
    """Every word of a damaged file is a name to the loader."""
    damaged = {setting for name, setting in ignored.items() if not name.isprintable()}
    for setting in sorted(damaged):
        message = f"{setting} is damaged: it is not text. Every program prints an error for each word of it."
        yield finding(setting, Outcome.WARN, message, (), f"Remove {setting}, or write it again.")
    for name, setting in (pair for pair in ignored.items() if pair[1] not in damaged):
        message = f"{setting} names {name}, which cannot be loaded. Every program prints an error and runs without it."
        yield finding(
            name,
            Outcome.WARN,
            message,
            (),
            f"Install it, or remove it from {setting}.",
            variables=[setting],
            paths=[setting],
        )
