"""Libraries that belong together."""

import posixpath
from collections.abc import Iterator

from envcheck.core.components.table import BY_NAME
from envcheck.core.facts.loading import Copy, EntryPoint
from envcheck.core.facts.target import Facts
from envcheck.core.findings import Finding, Outcome
from envcheck.core.formats.sonames import library_name
from envcheck.core.version import numbers
from envcheck.model.case import Case
from envcheck.model.wording import copies, listed, titled, undo, version_of
from envcheck.rules.engine.define import finding, rule
from envcheck.rules.engine.uncertain_env import LOADER_VARIABLES, failures_rest_on
from envcheck.rules.loader.faults import faults


@rule("library-family", rests_on=failures_rest_on(*LOADER_VARIABLES))
def library_family(case: Case) -> Iterator[Finding]:
    """Libraries that must be of one release load from different ones.

    Cause: cuDNN and its parts, cuBLAS and cuBLASLt, and UCX's libraries each share private interfaces
    whose symbols stay the same between releases. The search found some in one folder and some in another.
    nvJitLink must be at least as new as the CUDA runtime beside it.

    Fix: Keep one installation, or make the whole of one come first in the search.
    """
    said = set()
    for name, entry, members in split_families(case):
        if name not in said:
            said.add(name)
            yield _split(case, name, entry, members)
    for entry in case.entry_points:
        loaded = {
            known[0]: copy
            for copy in _in_process(case, entry)
            if (known := case.facts.installation(copy.path))
        }
        linker, runtime = loaded.get("nvjitlink"), loaded.get("cuda")
        if (
            linker
            and runtime
            and not entry.problems
            and _is_older_minor(case.facts, linker.path, runtime.path)
        ):
            older, newer = titled(case.facts, linker.path), titled(case.facts, runtime.path)
            message = f"{entry.label} loads {older} beside {newer}. It cannot link code from a newer toolkit."
            evidence = copies(case.facts, [("loads", linker), ("loads", runtime)])
            yield finding(
                "nvjitlink",
                Outcome.WARN,
                message,
                evidence,
                f"{undo(linker)}, so that nvJitLink is at least as new.",
            )
            return


def _is_older_minor(facts: Facts, one: str, other: str) -> bool:
    return compare(facts, one, other, 1) == 0 and compare(facts, one, other, 2) < 0


def _in_process(case: Case, entry: EntryPoint) -> list[Copy]:
    return [library.copy for each in (*case.before(entry), entry) for library in each.libraries]


def split_families(case: Case) -> Iterator[tuple[str, EntryPoint, dict[str, Copy]]]:
    """Families whose members differ in version, or come from several folders with versions that are not known."""
    blamed = {fault.problem.provider.path for fault in faults(case) if fault.problem.provider}
    for entry in case.entry_points:
        families: dict[tuple[str, str], dict[str, Copy]] = {}
        for copy in _in_process(case, entry):
            known, name = case.facts.installation(copy.path), library_name(copy.path)
            if known and name and not name.private and BY_NAME[known[0]].parts:
                families.setdefault((known[0], known[1].soname.partition(".so")[2]), {})[
                    copy.path
                ] = copy
        for (family, _), members in families.items():
            folders = {posixpath.dirname(path) for path in members}
            vague = len(folders) > 1 and not all(
                "." in _release(case.facts, path) for path in members
            )
            if (_differ(case.facts, members) or vague) and not blamed & set(members):
                yield family, entry, members


def _release(facts: Facts, path: str) -> str:
    known = facts.installation(path)
    return (known and known[1].version) or ""


def _differ(facts: Facts, members: dict[str, Copy]) -> bool:
    known = [path for path in members if _release(facts, path)]
    return any(compare(facts, one, other) for one in known for other in known)


def _split(case: Case, name: str, entry: EntryPoint, members: dict[str, Copy]) -> Finding:
    facts, title = case.facts, BY_NAME[name].title
    stray = next(
        (copy for copy in members.values() if copy.via in ("ld_library_path", "preload")), None
    )
    fix = f"{undo(stray) if stray else 'Reinstall ' + title}, so that all of {title} comes from one installation."
    evidence = copies(facts, (("loads", copy) for copy in members.values()))
    if not _differ(facts, members):
        message = f"{entry.label} loads parts of {title} from different folders, and their releases cannot be told."
        return finding(name, Outcome.UNKNOWN, message, evidence, fix, declared=case.declares(entry))
    releases = listed(
        sorted(
            {release for path in members if "." in (release := _release(facts, path))}, key=numbers
        )
    )
    return finding(
        name,
        Outcome.FAIL,
        f"{entry.label} loads parts of {title} {releases} together.",
        evidence,
        fix,
    )


def compare(facts: Facts, one: str, other: str, parts: int = 3) -> int:
    """By the digits that are known of both versions."""
    pairs = zip(
        numbers(version_of(facts, one))[:parts], numbers(version_of(facts, other)), strict=False
    )
    return next((a - b for a, b in pairs if a != b), 0)
