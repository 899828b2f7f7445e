"""Libraries that are found, and are the wrong ones."""

from collections.abc import Iterator

from envcheck.core.components.table import BY_NAME
from envcheck.core.facts.loading import Copy, EntryPoint, Library, Problem
from envcheck.core.facts.target import Facts
from envcheck.core.findings import Evidence, Finding, Outcome, file_line, line
from envcheck.core.formats.mangling import demangle_name, is_python_symbol
from envcheck.core.version import version_numbers
from envcheck.model.case import Case
from envcheck.model.wording import (
    advise_preferring_copy,
    base_name,
    copy_lines,
    describe_library,
    format_list,
    version_of,
)
from envcheck.rules.engine.define import finding, rule
from envcheck.rules.engine.tags import Tag
from envcheck.rules.engine.uncertain_env import LOADER_VARIABLES, failures_rest_on
from envcheck.rules.fixes.shadowing import advise_on_shadowing
from envcheck.rules.frameworks.built_against import find_outdated_libraries
from envcheck.rules.loader.families import compare_versions, find_split_families
from envcheck.rules.loader.fault_findings import Description, group_faults, report_groups
from envcheck.rules.loader.faults import Fault, find_faults

_MAX_MANGLED_NAMES = 3


def describe_lacking_symbols(case: Case, fault: Fault) -> str:
    """Return the sentence that says which file needs which symbols, and what lacks them.

    For example: "import torch will fail: libtorch_cuda.so needs ncclCommRegister, which
    NCCL 2.14.3 lacks."
    """
    problem = fault.problem
    names = format_list(list(map(demangle_name, problem.lacks)), most=2, total=problem.lacks_count)

    if problem.provider:
        lacking = f"{describe_library(case.facts, problem.provider.path)} lacks"
    elif case.facts.python and _needs_python_symbols(fault):
        lacking = f"Python {case.facts.python.version} lacks"
    else:
        lacking = "no loaded library defines"

    return f"{fault.effect}: {fault.consumer} needs {names}, which {lacking}."


def _needs_python_symbols(fault: Fault) -> bool:
    """Return whether the lacking symbols are those that the job's interpreter should supply."""
    if fault.entry.kind == "command" or fault.problem.provider:
        return False
    return all(map(is_python_symbol, fault.problem.lacks))


def symbol_evidence(case: Case, problem: Problem) -> list[Evidence]:
    """Return the copy that lacks symbols, those that it hides, and the file that needs them."""
    rows = [("hidden", copy) for copy in problem.better]
    if problem.provider:
        rows.insert(0, ("loads", problem.provider))

    evidence = copy_lines(case.facts, rows)
    evidence.append(file_line("needs it", problem.consumer))

    for name in problem.lacks[:_MAX_MANGLED_NAMES]:
        if demangle_name(name) != name:
            evidence.append(line("symbol", name))

    return evidence


@rule("library-shadowed", tags=[Tag.LOADING], rests_on=failures_rest_on(*LOADER_VARIABLES))
def library_shadowed(case: Case) -> Iterator[Finding]:
    """An older copy of a library hides the one that the job needs.

    Cause: The loader takes the first copy that it finds: one that is already loaded, then RPATH,
    LD_LIBRARY_PATH, RUNPATH, ld.so.cache and the default directories. It fails if that copy lacks a
    symbol or a symbol version, and warns if it merely is older than the copy that a package ships
    for itself.

    Fix: Remove the older copy, or the setting that puts it first. The finding names both.
    """
    yield from report_groups(case, group_faults(case, "library-shadowed"), _describe_shadowed)

    reported_names = {fault.subject for fault in find_faults(case)}
    reported_paths = {outdated.copy.path for outdated in find_outdated_libraries(case)}
    for family in find_split_families(case):
        reported_paths.update(family.members)

    for entry in case.entry_points:
        for library in entry.libraries:
            if library.name in reported_names or library.copy.path in reported_paths:
                continue

            bundled = _find_newer_bundled_copy(case.facts, library)
            if bundled:
                reported_names.add(library.name)
                yield _report_older_copy(case.facts, entry, library, bundled)


def _describe_shadowed(case: Case, group: list[Fault]) -> Description:
    fault = group[0]
    problem = fault.problem

    fix = advise_on_shadowing(case, problem.provider, problem.better[0]) if problem.provider else ""
    return describe_lacking_symbols(case, fault), symbol_evidence(case, problem), fix


def _find_newer_bundled_copy(facts: Facts, library: Library) -> Copy | None:
    """Return a newer copy that a package ships for itself, and that a setting or import hides."""
    if library.copy.via not in ("ld_library_path", "preload", "earlier"):
        return None

    owner = facts.installation(library.copy.path)
    if owner is None:
        return None

    component, _ = owner
    spec = BY_NAME[component]
    if not spec.release_in_name:
        return None

    for hidden in library.hidden:
        is_bundled = hidden.via in ("rpath", "runpath")
        order = compare_versions(facts, library.copy.path, hidden.path, parts=spec.release_digits)
        if is_bundled and order < 0:
            return hidden
    return None


def _report_older_copy(facts: Facts, entry: EntryPoint, library: Library, bundled: Copy) -> Finding:
    older = describe_library(facts, library.copy.path)
    newer = version_of(facts, bundled.path)

    message = f"{entry.label} loads {older}, though {base_name(bundled.owner)} comes with {newer}."
    if not entry.unknown and not entry.problems:
        message += " Its symbols resolve."

    return finding(
        subject=library.name,
        outcome=Outcome.WARN,
        message=message,
        evidence=copy_lines(facts, [("loads", library.copy), ("hidden", bundled)]),
        fix=advise_preferring_copy(library.copy, bundled),
    )


@rule("symbol-version", tags=[Tag.LOADING])
def symbol_version(case: Case) -> Iterator[Finding]:
    """A file needs a newer symbol version (GLIBC, GLIBCXX, CXXABI) than the loaded library has.

    Cause: It was built on a newer system, or with a newer compiler, than the target has.

    Fix: Use a newer base image or libstdc++, or a build for this one.
    """
    yield from report_groups(case, group_faults(case, "symbol-version"), _describe_symbol_version)


def _describe_symbol_version(case: Case, group: list[Fault]) -> Description:
    fault = group[0]
    problem = fault.problem

    evidence = symbol_evidence(case, problem)
    if problem.detail:
        evidence.append(line("has", f"up to {problem.detail}"))

    newest = max(
        problem.lacks, key=lambda name: version_numbers(name.rpartition("_")[2]), default=""
    )
    if newest.startswith("GLIBC_"):
        upgrade = f"Use a base image with glibc {newest.removeprefix('GLIBC_')} or later"
    else:
        upgrade = f"Install a {problem.name} that has {newest}"

    fix = f"{upgrade}, or rebuild {base_name(problem.consumer)} on this image."
    return describe_lacking_symbols(case, fault), evidence, fix


@rule("symbol-missing", tags=[Tag.LOADING])
def symbol_missing(case: Case) -> Iterator[Finding]:
    """A file needs a symbol that nothing in its process defines.

    Cause: It was built against another release of a library or of Python, or for the other C++
    string ABI, or was linked without a library that it needs.

    Fix: Install the release that it was built against, or rebuild it against what is installed.
    """
    yield from report_groups(case, group_faults(case, "symbol-missing"), _describe_missing_symbol)


def _describe_missing_symbol(case: Case, group: list[Fault]) -> Description:
    fault = group[0]
    problem = fault.problem
    message = describe_lacking_symbols(case, fault)
    rebuild = f"rebuild {base_name(problem.consumer)}"

    if case.facts.python and _needs_python_symbols(fault):
        fix = (
            f"It was built for another Python. Reinstall it with the job's Python, or {rebuild} "
            "against that one."
        )
    elif problem.string_abi:
        message += f" {describe_string_abi(problem)}"
        fix = f"To match, {rebuild} with {choose_abi_flag(problem)}."
    elif problem.name:
        fix = f"Install a {problem.name} that has it, or {rebuild} against what is installed."
    else:
        fix = (
            "Install the release that it was built against, "
            f"or {rebuild} against what is installed."
        )

    return message, symbol_evidence(case, problem), fix


def describe_string_abi(problem: Problem) -> str:
    """Return the sentence that says which std::string the consumer and its provider use."""
    if problem.string_abi == "old-abi":
        consumer_abi, provider_abi = "old", "C++11"
    else:
        consumer_abi, provider_abi = "C++11", "old"

    return (
        f"It uses the {consumer_abi} std::string ABI, "
        f"and the library that has the function uses the {provider_abi} one."
    )


def choose_abi_flag(problem: Problem) -> str:
    """Return the compiler flag that gives the consumer the std::string of its provider."""
    if problem.string_abi == "old-abi":
        return "-D_GLIBCXX_USE_CXX11_ABI=1"
    return "-D_GLIBCXX_USE_CXX11_ABI=0"
