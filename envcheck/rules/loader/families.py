"""Libraries that belong together, such as cuDNN and its parts."""

import posixpath
from collections.abc import Iterable, Iterator
from itertools import combinations
from typing import NamedTuple

from envcheck.core.components.spec import ComponentSpec
from envcheck.core.components.table import BY_LIBRARY, BY_NAME
from envcheck.core.facts.loading import Copy, EntryPoint, Library
from envcheck.core.facts.target import Facts
from envcheck.core.findings import Finding, Outcome
from envcheck.core.formats.sonames import is_private, library_name, stem
from envcheck.core.version import version_numbers
from envcheck.model.case import Case
from envcheck.model.wording import (
    advise_hiding_copy,
    copy_lines,
    describe_library,
    format_list,
    version_of,
)
from envcheck.rules.engine.define import finding, rule
from envcheck.rules.engine.uncertain_env import LOADER_VARIABLES, failures_rest_on
from envcheck.rules.loader.faults import find_faulty_providers


class Family(NamedTuple):
    """The libraries of one component and one major that are in an entry point's process."""

    component: str
    entry: EntryPoint
    members: dict[str, Copy]  # by path


@rule("library-family", rests_on=failures_rest_on(*LOADER_VARIABLES))
def library_family(case: Case) -> Iterator[Finding]:
    """Libraries that must be from the same release are loaded from different releases.

    Cause: cuDNN and its parts, cuBLAS and cuBLASLt, TensorRT and its plugins and parsers, NVRTC and
    its builtins, and UCX's libraries each share private interfaces whose symbols stay the same
    between releases. The search found some in one directory and some in another. NVSHMEM accepts
    the plugins of another release, so those warn, unless the matrix requires NVSHMEM. nvJitLink
    must be at least as new as the CUDA runtime loaded with it.

    Fix: Keep one installation, or put all libraries of one installation first on the search path.
    """
    reported = set()
    for family in find_split_families(case):
        if family.component not in reported:
            reported.add(family.component)
            yield _report_split_family(case, family)

    for entry in case.entry_points:
        warning = _check_nvjitlink(case, entry)
        if warning is not None:
            yield warning
            break


def find_split_families(case: Case) -> Iterator[Family]:
    """Yield the families whose members are not of one release, or may not be.

    One is left out if a fault already blames one of its members.
    """
    blamed = find_faulty_providers(case)
    for entry in case.entry_points:
        for family in _find_families(case, entry):
            if blamed.isdisjoint(family.members) and _is_split(case.facts, family):
                yield family


def _find_families(case: Case, entry: EntryPoint) -> Iterable[Family]:
    libraries_by_component: dict[str, list[Library]] = {}
    for library in _libraries_in_process(case, entry):
        spec = BY_LIBRARY.get(stem(library.copy.path))
        if spec and spec.parts and not is_private(library.copy.path):
            libraries_by_component.setdefault(spec.name, []).append(library)

    # Two majors have different sonames, and so can be in one process side by side.
    families: dict[tuple[str, tuple[int, ...]], Family] = {}
    for component, libraries in libraries_by_component.items():
        for library in libraries:
            major = _choose_major(case.facts, BY_NAME[component], library, libraries)
            if major is not None:
                family = families.setdefault((component, major), Family(component, entry, {}))
                family.members[library.copy.path] = library.copy

    return families.values()


def _choose_major(
    facts: Facts, spec: ComponentSpec, library: Library, relatives: list[Library]
) -> tuple[int, ...] | None:
    """Return the major of the family that a library is used in, or None if it is used in none."""
    path = library.copy.path
    owner = facts.installation(path)
    if owner is None:
        return None
    _, installation = owner

    if stem(path) in spec.names or spec.opens_parts in (None, "by-release"):
        return _numbers_in_name(installation.soname)[:1]

    # The sonames of these parts do not follow that of the main library, so go by who uses them.
    for main in relatives:
        if stem(main.copy.path) in spec.names and _uses_part(facts, spec, main, library):
            return _choose_major(facts, spec, main, relatives)
    return None


def _uses_part(facts: Facts, spec: ComponentSpec, main: Library, part: Library) -> bool:
    """Return whether a main library opens a part, or takes it because it is already loaded."""
    if part.needed_by == main.copy.path:
        return True
    if spec.parts_are_plugins:
        return False

    release = version_numbers(_release(facts, main.copy.path))[:2]
    return len(release) == 2 and _numbers_in_name(part.name)[:2] == release


def _numbers_in_name(path: str) -> tuple[int, ...]:
    name = library_name(path)
    return version_numbers(name.suffix) if name else ()


def _libraries_in_process(case: Case, entry: EntryPoint) -> list[Library]:
    entries = [*case.entries_loaded_before(entry), entry]
    return [library for loaded in entries for library in loaded.libraries]


def _is_split(facts: Facts, family: Family) -> bool:
    if _has_mixed_releases(facts, family):
        return True

    directories = set(map(posixpath.dirname, family.members))
    are_releases_known = all("." in _release(facts, path) for path in family.members)
    return len(directories) > 1 and not are_releases_known


def _has_mixed_releases(facts: Facts, family: Family) -> bool:
    paths = [path for path in family.members if _release(facts, path)]
    digits = BY_NAME[family.component].release_digits
    return any(compare_versions(facts, *pair, parts=digits) for pair in combinations(paths, 2))


def _release(facts: Facts, path: str) -> str:
    """Return the version that the facts record for a file, or nothing."""
    owner = facts.installation(path)
    if owner is None:
        return ""

    _, installation = owner
    return installation.version or ""


def _report_split_family(case: Case, family: Family) -> Finding:
    facts = case.facts
    label = family.entry.label
    title = BY_NAME[family.component].title
    members = family.members.values()

    strays = [copy for copy in members if copy.via in ("ld_library_path", "preload")]
    action = advise_hiding_copy(strays[0]) if strays else f"Reinstall {title}"

    if _has_mixed_releases(facts, family):
        versions = {_release(facts, path) for path in family.members}
        releases = sorted((version for version in versions if "." in version), key=version_numbers)
        outcome = _judge_mixed_releases(case, BY_NAME[family.component])
        message = f"{label} loads parts of {title} {format_list(releases)} together."
    else:
        outcome = Outcome.UNKNOWN
        message = (
            f"{label} loads parts of {title} from different directories, and their releases "
            "cannot be determined."
        )

    return finding(
        subject=family.component,
        outcome=outcome,
        message=message,
        evidence=copy_lines(facts, [("loads", copy) for copy in members]),
        fix=f"{action}, so that all of {title} comes from one installation.",
        declared=outcome is Outcome.UNKNOWN and case.declares(family.entry),
    )


def _judge_mixed_releases(case: Case, spec: ComponentSpec) -> Outcome:
    # PyTorch links NVSHMEM, though few jobs ever have it open a plugin.
    if spec.parts_are_plugins and case.matrix.require.get(spec.name) is None:
        return Outcome.WARN
    return Outcome.FAIL


def _check_nvjitlink(case: Case, entry: EntryPoint) -> Finding | None:
    """Return a warning if an entry point loads an nvJitLink that is older than its CUDA runtime."""
    if entry.problems:
        return None
    facts = case.facts

    loaded = {}
    for library in _libraries_in_process(case, entry):
        spec = BY_LIBRARY.get(stem(library.copy.path))
        if spec:
            loaded[spec.name] = library.copy

    linker = loaded.get("nvjitlink")
    runtime = loaded.get("cuda")
    if linker is None or runtime is None or not _is_older_minor(facts, linker.path, runtime.path):
        return None

    return finding(
        subject="nvjitlink",
        outcome=Outcome.WARN,
        message=(
            f"{entry.label} loads {describe_library(facts, linker.path)} together with "
            f"{describe_library(facts, runtime.path)}. It cannot link code from a newer toolkit."
        ),
        evidence=copy_lines(facts, [("loads", linker), ("loads", runtime)]),
        fix=f"{advise_hiding_copy(linker)}, so that nvJitLink is at least as new.",
    )


def _is_older_minor(facts: Facts, one: str, other: str) -> bool:
    is_same_major = compare_versions(facts, one, other, parts=1) == 0
    return is_same_major and compare_versions(facts, one, other, parts=2) < 0


def compare_versions(facts: Facts, one: str, other: str, parts: int = 3) -> int:
    """Return a negative number if the file `one` is older than `other`, and 0 if they are alike.

    Only the first `parts` numbers are compared, and only as far as both versions are known.
    """
    first = version_numbers(version_of(facts, one))[:parts]
    second = version_numbers(version_of(facts, other))

    for left, right in zip(first, second, strict=False):
        if left != right:
            return left - right
    return 0
