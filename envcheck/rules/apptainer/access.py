"""Whether the user who calls Apptainer can read what the job needs."""

import shlex
from collections.abc import Iterator

from envcheck.core.facts.apptainer import Apptainer, Barrier
from envcheck.core.findings import Finding, Outcome, file_line, line
from envcheck.matrix import Host
from envcheck.model.case import Case
from envcheck.model.wording import format_list
from envcheck.rules.apptainer.job import choose_outcome, list_apptainer_hosts
from envcheck.rules.engine.define import finding, rule
from envcheck.rules.engine.tags import Tag

_MAX_EVIDENCE_LINES = 5


@rule("apptainer-access", tags=[Tag.BACKGROUND])
def apptainer_access(case: Case) -> Iterator[Finding]:
    """A file that the job needs is not accessible to the user that Apptainer runs the job as.

    Cause: Apptainer ignores the image's USER. The job runs as its caller, with the caller's home
    and the host's /tmp. So each file must be readable by all, in directories that all users can
    enter. What the job does not load, such as leftovers in /root, does not count.

    Fix: Install under /opt or /usr/local, and run `chmod -R a+rX` on it.
    """
    apptainer = case.facts.apptainer
    for host in list_apptainer_hosts(case):
        if apptainer is None:
            yield _report_unseen({"the image": "these facts contain nothing about Apptainer"}, host)
        else:
            yield from _judge_access(case, apptainer, host)


def _judge_access(case: Case, apptainer: Apptainer, host: Host | None) -> Iterator[Finding]:
    if apptainer.unseen:
        yield _report_unseen(apptainer.unseen, host)

    labels = {entry.label for entry in case.entry_points}
    barriers = [barrier for barrier in apptainer.barriers if labels.intersection(barrier.by)]
    for barrier in barriers:
        yield _report_barrier(case, barrier, host)

    file_barriers = _list_barriers_to_required_files(case, apptainer)
    for barrier in file_barriers:
        yield _report_required_file(barrier, host)

    if not barriers and not file_barriers and not apptainer.unseen:
        message = "Any user can read what the entry points load."
        yield finding("files", Outcome.PASS, message, host=host)


def _list_barriers_to_required_files(case: Case, apptainer: Apptainer) -> list[Barrier]:
    """Return a barrier for each required pattern of which the job can reach no match."""
    barriers = []
    for pattern, search in case.facts.files.items():
        if not case.matrix.files.get(pattern) or not search.matches:
            continue

        if all(path in apptainer.file_barriers for path in search.matches):
            barriers.append(apptainer.file_barriers[search.matches[0]])

    return list(dict.fromkeys(barriers))


def _report_unseen(reasons_by_path: dict[str, str], host: Host | None) -> Finding:
    evidence = [line("unseen", f"{path}: {reason}") for path, reason in reasons_by_path.items()]
    return finding(
        subject="files",
        outcome=Outcome.UNKNOWN,
        message="Cannot determine whether every user can read the files that the job needs.",
        evidence=evidence[:_MAX_EVIDENCE_LINES],
        fix="Collect the facts again, as a user who can read the whole image.",
        host=host,
    )


def _report_barrier(case: Case, barrier: Barrier, host: Host | None) -> Finding:
    entries_by_label = {entry.label: entry for entry in case.entry_points}
    labels = [label for label in barrier.by if label in entries_by_label]
    entries = [entries_by_label[label] for label in labels]

    cause, fix = _explain_barrier(barrier)
    return finding(
        subject=barrier.path,
        outcome=choose_outcome(case, entries),
        message=f"Under Apptainer, {format_list(labels)} will fail: {cause}.",
        evidence=[file_line("needs", barrier.file)],
        fix=fix,
        host=host,
    )


def _report_required_file(barrier: Barrier, host: Host | None) -> Finding:
    cause, fix = _explain_barrier(barrier)
    return finding(
        subject=barrier.file,
        outcome=Outcome.FAIL,
        message=f"Under Apptainer, the job cannot reach a file that the matrix requires: {cause}.",
        fix=fix,
        host=host,
    )


def _explain_barrier(barrier: Barrier) -> tuple[str, str]:
    """Return why the job cannot get past a barrier, and the fix."""
    if barrier.kind == "covered":
        cause = f"the host's {barrier.path} is mounted over the image's"
        return cause, "Install it under /opt or /usr/local."

    if barrier.kind == "home":
        cause = f"HOME is the caller's, so Python does not look in {barrier.path}"
        return cause, "Install it without `pip install --user`, or in a venv under /opt."

    cause = f"it runs as its caller, and {barrier.path} has mode {barrier.mode:04o}"
    if barrier.path == "/root":  # chmod is not enough: as root, the host's is mounted over it
        return cause, "Install it under /opt or /usr/local, not in /root."
    return cause, f"Run in the image: chmod -R a+rX {shlex.quote(barrier.path)}"
