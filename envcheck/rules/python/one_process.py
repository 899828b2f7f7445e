"""Faults that show only once several of the job's imports share a process."""

import shlex
from collections.abc import Iterator

from envcheck.core.engine import Causes
from envcheck.core.facts.loading import EntryPoint
from envcheck.core.facts.one_process import Conflict, OneProcess, TlsOverflow
from envcheck.core.findings import Evidence, Finding, Outcome, file_line, line
from envcheck.model.case import Case
from envcheck.model.one_process import find_job_imports, get_one_process
from envcheck.model.reach import is_needed
from envcheck.model.wording import base_name, format_list
from envcheck.rules.engine.define import finding, rule
from envcheck.rules.engine.tags import Tag
from envcheck.rules.engine.uncertain_env import LOADER_VARIABLES, failures_rest_on
from envcheck.rules.python.exits import describe_ending
from envcheck.rules.python.probes import (
    describe_failure,
    frame_lines,
    python_command,
    report_slow,
    stderr_lines,
)

_MAX_LISTED_IMPORTS = 8
_MAX_LISTED_HOLDERS = 4


@rule(
    "static-tls",
    tags=[Tag.LOADING],
    rests_on=failures_rest_on(*LOADER_VARIABLES, "GLIBC_TUNABLES"),
)
def static_tls(case: Case) -> Iterator[Finding]:
    """An import stops with "cannot allocate memory in static TLS block".

    Cause: glibc keeps about 1.6 KB for the initial-exec thread-local data of all the libraries
    that are opened after the start, such as libgomp, jemalloc and libGL. One library wants more,
    or the job's earlier imports have used it up. This is only a warning for a package that the
    job can do without.

    Fix: Put the library in LD_PRELOAD, since what is loaded at the start takes none of that
    reserve. From glibc 2.32 on, GLIBC_TUNABLES=glibc.rtld.optional_static_tls=BYTES enlarges it.
    """
    if case.facts.python is None:
        return

    imports = {entry.name: entry for entry in case.entries_of_kind("import")}
    overflows = [found for found in case.facts.python.tls_overflows if found.module in imports]
    overflows.sort(key=lambda overflow: not is_needed(case, imports[overflow.module]))

    by_library: dict[str, list[TlsOverflow]] = {}
    for overflow in overflows:
        by_library.setdefault(base_name(overflow.library), []).append(overflow)

    for group in by_library.values():
        yield _report_overflow(case, group[0], [imports[overflow.module] for overflow in group])


def _report_overflow(case: Case, overflow: TlsOverflow, entries: list[EntryPoint]) -> Finding:
    entry, *others = entries
    library = base_name(overflow.library)
    verb = "fails" if case.failed_probe(entry) else "will fail"

    evidence = [file_line("needs", overflow.library, f"{overflow.size} bytes")]
    holders = sorted(overflow.holders.items(), key=lambda holder: -holder[1])
    for path, size in holders[:_MAX_LISTED_HOLDERS]:
        evidence.append(file_line("holds", path, f"{size} bytes"))

    evidence.append(line("reserve", f"{overflow.reserve} bytes"))
    if others:
        evidence.append(line("affects", format_list([other.label for other in others], most=5)))

    message = f"{entry.label} {verb}: there is no static TLS left for {library}."
    if holders:
        largest, _ = holders[0]
        message += f" {base_name(largest)}{_name_loader(case, largest)} holds the most."

    return finding(
        subject=library,
        outcome=Outcome.FAIL if is_needed(case, entry) else Outcome.WARN,
        message=message + case.matrix.note_for(entry.name),
        evidence=evidence,
        fix=_advise_on_overflow(case, overflow),
        packages=[entry.package],
        explains=[affected.label for affected in entries],
    )


def _name_loader(case: Case, path: str) -> str:
    """Return ", from import x," for the first of the job's imports that loads a library."""
    for entry in find_job_imports(case):
        if any(library.copy.path == path for library in entry.libraries):
            return f", from {entry.label},"
    return ""


def _advise_on_overflow(case: Case, overflow: TlsOverflow) -> str:
    preload = f"Set LD_PRELOAD={overflow.library}"
    if case.facts.env.get("LD_PRELOAD"):
        preload = f"Add {overflow.library} to LD_PRELOAD"

    # This leaves the default reserve free for the libraries that follow.
    wanted = overflow.size + sum(overflow.holders.values()) + overflow.reserve
    tunable = f"glibc.rtld.optional_static_tls={wanted}"
    return f"{preload}. Or, from glibc 2.32 on, set GLIBC_TUNABLES={tunable}."


@rule(
    "one-process",
    explained_by=[Tag.LOADING, Tag.INSTALLATION, "numpy-abi"],
    tags=[Tag.RUNS, Tag.IMPORTS],
)
def one_process(case: Case, causes: Causes) -> Iterator[Finding]:
    """The job's imports each work alone, but not together.

    Cause: One import leaves the process in a state that a later one cannot use, such as another
    release of a shared library, of protobuf or of an OpenMP runtime. That one then raises an
    exception, crashes or hangs, or the process crashes at exit. The job's imports are those of its
    application, and then the matrix's `imports`. At tier exec, they run in one process in that
    order.

    Fix: The finding names the two imports, and says whether the other order works. If the job
    never imports both in one process, check each with a matrix of its own.
    """
    process = get_one_process(case)
    entries = {entry.name: entry for entry in find_job_imports(case)}
    conflict = process.conflict

    if conflict is None:
        if process.ended_well and len(entries) > 1:
            names = format_list(list(entries), most=_MAX_LISTED_IMPORTS)
            message = f"{names} import in one process, which then exits normally."
            yield finding("imports", Outcome.PASS, message)
        return

    entry = entries.get(conflict.module)
    if entry is None:
        return

    if conflict.probe.result == "ok":
        yield _report_exit(case, process, conflict, entry)
    elif not causes.reports_entry_point(entry.label):
        yield _report_import(case, process, conflict, entry)


def _report_import(
    case: Case, process: OneProcess, conflict: Conflict, entry: EntryPoint
) -> Finding:
    probe = conflict.probe
    if probe.result == "slow":
        label = f"{entry.label}, after the job's earlier imports,"
        return report_slow(entry.name, label, probe, blocks=True)

    behavior, _ = describe_failure(case, entry, probe)
    command = _make_command(case, conflict)
    fix = f"{_advise_on_conflict(conflict)} To reproduce it: {command}"

    return finding(
        subject=entry.name,
        outcome=Outcome.FAIL,
        message=f"{entry.label} works alone, but after {_name_culprit(conflict)} it {behavior}",
        evidence=[*frame_lines(probe.frames), *stderr_lines(probe), _describe_order(process)],
        fix=fix,
        packages=_list_packages(conflict),
        explains=[entry.label],
    )


def _report_exit(case: Case, process: OneProcess, conflict: Conflict, entry: EntryPoint) -> Finding:
    ending = conflict.probe.unclean_exit
    assert ending is not None

    behavior, fix = describe_ending(ending, _make_command(case, conflict))
    if conflict.works_reversed:
        fix = f"{_advise_on_conflict(conflict)} Or: {fix}"

    opening = f"{entry.label} and {_name_culprit(conflict)} each end well alone"
    evidence = [*frame_lines(ending.frames), *stderr_lines(conflict.probe)]

    return finding(
        subject=entry.name,
        outcome=Outcome.WARN if ending.result == "hang" else Outcome.FAIL,
        message=f"{opening}, but the process that has both {behavior}",
        evidence=[*evidence, _describe_order(process)],
        fix=fix,
        packages=_list_packages(conflict),
    )


def _name_culprit(conflict: Conflict) -> str:
    if conflict.culprit:
        return f"import {conflict.culprit}"
    return "the job's earlier imports"


def _advise_on_conflict(conflict: Conflict) -> str:
    if conflict.works_reversed:
        return (
            f"Import {conflict.module} before {conflict.culprit}: that order was tried, and works."
        )

    other = conflict.culprit or "the earlier imports"
    return f"Install releases of {conflict.module} and {other} that were built to work together."


def _make_command(case: Case, conflict: Conflict) -> str:
    """Return a command that imports as much of the job as it takes to go wrong."""
    modules = ", ".join([*conflict.after, conflict.module])
    return f"{python_command(case)} -X faulthandler -c {shlex.quote(f'import {modules}')}"


def _describe_order(process: OneProcess) -> Evidence:
    return line("order", format_list(process.imports, most=_MAX_LISTED_IMPORTS))


def _list_packages(conflict: Conflict) -> list[str]:
    return [name.partition(".")[0] for name in (conflict.module, conflict.culprit) if name]
