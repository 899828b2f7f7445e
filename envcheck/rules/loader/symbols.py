"""Libraries that are found, and are the wrong ones."""

from collections.abc import Iterator

from envcheck.core.components.table import BY_NAME
from envcheck.core.facts.loading import Copy, Library, Problem
from envcheck.core.facts.target import Facts
from envcheck.core.findings import Evidence, Finding, Outcome, file_line, line
from envcheck.core.formats.mangling import is_python_symbol, readable
from envcheck.core.version import numbers
from envcheck.model.case import Case
from envcheck.model.wording import base, copies, listed, prefer, titled, version_of
from envcheck.rules.engine.define import finding, rule
from envcheck.rules.engine.tags import Tag
from envcheck.rules.engine.uncertain_env import LOADER_VARIABLES, failures_rest_on
from envcheck.rules.frameworks.built_against import older_than_built
from envcheck.rules.loader.families import compare, split_families
from envcheck.rules.loader.fault_findings import grouped, report
from envcheck.rules.loader.faults import Fault, faults


def lack(case: Case, fault: Fault) -> str:
    """ "import torch will fail: libtorch_cuda.so needs ncclCommRegister, which NCCL 2.14.3 lacks." """
    problem = fault.problem
    names = listed([readable(name) for name in problem.lacks], 2, problem.lacks_count)
    lacking = (
        f"{titled(case.facts, problem.provider.path)} lacks"
        if problem.provider
        else "no loaded library defines"
    )
    if _is_of_python(case, fault):
        lacking = f"Python {case.facts.python and case.facts.python.version} lacks"
    return f"{fault.effect}: {base(problem.consumer)} needs {names}, which {lacking}."


def _is_of_python(case: Case, fault: Fault) -> bool:
    """Whether the symbols are those that the job's interpreter should supply."""
    if case.facts.python is None or fault.entry.kind == "command" or fault.problem.provider:
        return False
    return all(map(is_python_symbol, fault.problem.lacks))


def lack_evidence(case: Case, problem: Problem) -> list[Evidence]:
    rows = [("loads", problem.provider)] if problem.provider else []
    rows += [("hidden", copy) for copy in problem.better]
    mangled = [line("symbol", name) for name in problem.lacks[:3] if readable(name) != name]
    return [*copies(case.facts, rows), file_line("needs it", problem.consumer), *mangled]


@rule("library-shadowed", tags=[Tag.LOADING], rests_on=failures_rest_on(*LOADER_VARIABLES))
def library_shadowed(case: Case) -> Iterator[Finding]:
    """An older copy of a library hides the one that the job needs.

    Cause: The loader takes the first copy that it finds: one that is already loaded, then RPATH,
    LD_LIBRARY_PATH, RUNPATH, ld.so.cache and the default folders. It fails if that copy lacks a symbol or a
    symbol version, and warns if it merely is older than the copy that a package ships for itself.

    Fix: Remove the older copy, or the setting that puts it first. The finding names both.
    """

    def wording(case: Case, group: list[Fault]) -> tuple[str, list[Evidence], str]:
        problem = group[0].problem
        fix = prefer(problem.provider, problem.better[0]) if problem.provider else ""
        return lack(case, group[0]), lack_evidence(case, problem), fix

    yield from report(case, grouped(case, "library-shadowed"), wording)
    said = {fault.subject for fault in faults(case)}
    split = {path for _, _, members in split_families(case) for path in members}
    split |= {copy.path for *_, copy in older_than_built(case)}
    for entry in case.entry_points:
        for library in entry.libraries:
            meant = _newer_and_meant(case.facts, library)
            if meant and library.name not in said and library.copy.path not in split:
                said.add(library.name)
                older, newer = (
                    titled(case.facts, library.copy.path),
                    version_of(case.facts, meant.path),
                )
                message = (
                    f"{entry.label} loads {older}, though {base(meant.owner)} comes with {newer}."
                )
                message += "" if entry.unknown or entry.problems else " Its symbols resolve."
                evidence = copies(case.facts, [("loads", library.copy), ("hidden", meant)])
                yield finding(
                    library.name, Outcome.WARN, message, evidence, prefer(library.copy, meant)
                )


def _newer_and_meant(facts: Facts, library: Library) -> Copy | None:
    known = facts.installation(library.copy.path)
    if (
        not known
        or not BY_NAME[known[0]].release_in_name
        or library.copy.via not in ("ld_library_path", "preload")
    ):
        return None
    meant = (copy for copy in library.hidden if copy.via in ("rpath", "runpath"))
    return next((copy for copy in meant if compare(facts, library.copy.path, copy.path) < 0), None)


@rule("symbol-version", tags=[Tag.LOADING])
def symbol_version(case: Case) -> Iterator[Finding]:
    """A file needs a newer GLIBC, GLIBCXX, CXXABI or other symbol version than the library that loads has.

    Cause: It was built on a newer system, or with a newer compiler, than the target has.

    Fix: Use a newer base image or libstdc++, or a build for this one.
    """

    def wording(case: Case, group: list[Fault]) -> tuple[str, list[Evidence], str]:
        problem = group[0].problem
        newest = max(problem.lacks, key=lambda name: numbers(name.rpartition("_")[2]), default="")
        evidence = lack_evidence(case, problem) + (
            [line("has", f"up to {problem.detail}")] if problem.detail else []
        )
        upgrade = (
            f"Use a base image with glibc {newest[6:]} or later"
            if newest.startswith("GLIBC_")
            else f"Install a {problem.name} that has {newest}"
        )
        return (
            lack(case, group[0]),
            evidence,
            f"{upgrade}, or rebuild {base(problem.consumer)} on this image.",
        )

    yield from report(case, grouped(case, "symbol-version"), wording)


@rule("symbol-missing", tags=[Tag.LOADING])
def symbol_missing(case: Case) -> Iterator[Finding]:
    """A file needs a symbol that nothing in its process defines.

    Cause: It was built against another release of a library or of Python, or for the other C++ string ABI, or
    was linked without a library that it needs.

    Fix: Install the release that it was built against, or rebuild it against what is installed.
    """

    def wording(case: Case, group: list[Fault]) -> tuple[str, list[Evidence], str]:
        problem, message = group[0].problem, lack(case, group[0])
        rebuild = f"rebuild {base(problem.consumer)}"
        if _is_of_python(case, group[0]):
            fix = f"It was built for another Python. Reinstall it with the job's, or {rebuild} against that one."
            return message, lack_evidence(case, problem), fix
        if problem.string_abi:
            return (
                f"{message} {string_abi(problem)}",
                lack_evidence(case, problem),
                f"To match, {rebuild} with {abi_flag(problem)}.",
            )
        install = (
            f"Install a {problem.name} that has it"
            if problem.name
            else "Install the release that it was built against"
        )
        return (
            message,
            lack_evidence(case, problem),
            f"{install}, or {rebuild} against what is installed.",
        )

    yield from report(case, grouped(case, "symbol-missing"), wording)


def string_abi(problem: Problem) -> str:
    own, other = ("old", "C++11") if problem.string_abi == "old-abi" else ("C++11", "old")
    return f"It uses the {own} std::string ABI, and the library that has the function uses the {other} one."


def abi_flag(problem: Problem) -> str:
    return f"-D_GLIBCXX_USE_CXX11_ABI={int(problem.string_abi == 'old-abi')}"
