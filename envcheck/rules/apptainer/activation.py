"""What the job loses because `apptainer exec` runs no ENTRYPOINT or start-up script."""

import posixpath
from collections.abc import Iterator

from envcheck.core.facts.apptainer import Apptainer, Skipped
from envcheck.core.findings import Finding, Outcome, file_line, line
from envcheck.matrix import Host
from envcheck.model.case import Case
from envcheck.model.wording import format_list
from envcheck.rules.apptainer.job import WHERE_TO_SET, choose_outcome, list_apptainer_hosts
from envcheck.rules.engine.define import finding, rule
from envcheck.rules.engine.uncertain_env import LOADER_VARIABLES, PYTHON_VARIABLES, failures_rest_on

_MAX_EVIDENCE_LINES = 5


@rule("apptainer-activation", rests_on=failures_rest_on(*PYTHON_VARIABLES, *LOADER_VARIABLES))
def apptainer_activation(case: Case) -> Iterator[Finding]:
    """The job's environment is set up by a script that `apptainer exec` does not run.

    Cause: `exec` and `shell` run no ENTRYPOINT, runscript or bashrc. An environment that one of
    these activates is there under `docker run` or `apptainer run`, and missing in a batch job.

    Fix: Set PATH and the other variables with ENV or in `%environment`.
    """
    apptainer = case.facts.apptainer
    if apptainer is None:
        return

    script = _choose_skipped_script(apptainer)
    loses_packages = script is not None and bool(script.packages)

    for host in list_apptainer_hosts(case):
        if script:
            yield _report_skipped_script(apptainer, script, host)
        if not loses_packages:
            yield from _report_lost_directories(case, apptainer, host)


def _choose_skipped_script(apptainer: Apptainer) -> Skipped | None:
    """Return the script that is most worth reporting, of those that select another Python."""
    for script in apptainer.skipped:
        if script.packages:
            return script

    for script in apptainer.skipped:
        if apptainer.python is None or not _is_shell_startup_file(script):
            return script
    return None


def _is_shell_startup_file(script: Skipped) -> bool:
    return script.source.startswith("/")


def _report_skipped_script(apptainer: Apptainer, script: Skipped, host: Host | None) -> Finding:
    source = script.source
    if not _is_shell_startup_file(script):
        source = f"the {source}"

    if not apptainer.python:
        effect = "finds no Python"
    elif script.packages:
        effect = f"gets {apptainer.python}, which lacks {format_list(script.packages)}"
    else:
        effect = f"gets {apptainer.python}"

    message = (
        f"Only {source} activates {script.python}. `apptainer exec` does not run that, "
        f"and {effect}."
    )
    fix = (
        f"Put {posixpath.dirname(script.python)} first on PATH {WHERE_TO_SET}. "
        f"If the job names its interpreter, pass --python {script.python}."
    )
    return finding(
        subject="PATH",
        outcome=Outcome.FAIL if script.packages else Outcome.WARN,
        message=message,
        evidence=[line("line", text) for text in script.lines[:_MAX_EVIDENCE_LINES]],
        fix=fix,
        host=host,
        paths=[script.python],
    )


def _report_lost_directories(
    case: Case, apptainer: Apptainer, host: Host | None
) -> Iterator[Finding]:
    """Yield a finding for each needed directory that only the ENTRYPOINT puts on a search path."""
    entries_by_label = {entry.label: entry for entry in case.entry_points}

    for lost in apptainer.lost:
        entry = entries_by_label.get(lost.by)
        if entry is None:
            continue

        message = (
            f"Under `apptainer exec`, {lost.by} will fail: "
            f"only the ENTRYPOINT puts {lost.folder} on {lost.variable}."
        )
        yield finding(
            subject=f"{lost.variable} {lost.folder}",
            outcome=choose_outcome(case, [entry]),
            message=message,
            evidence=[file_line("needs", lost.file)],
            fix=f"Add {lost.folder} to {lost.variable} {WHERE_TO_SET}.",
            host=host,
            variables=[lost.variable],
        )
