"""How reports speak of the job that was judged."""

import shlex

from envcheck.core.facts.job import Job
from envcheck.core.redaction import HIDDEN

_MAX_COMMAND_LENGTH = 300


def name_source(job: Job) -> str:
    """Return where the job's command comes from, as the start of a sentence."""
    return "The stated command" if job.source == "--command" else f"The {job.source}"


def describe_command(job: Job) -> str:
    """Return the job's command line on one line, as a shell would take it."""
    words = [word if word == HIDDEN else shlex.quote(word) for word in job.command]
    text = " ".join(" ".join(words).split())
    if len(text) > _MAX_COMMAND_LENGTH:
        return f"{text[:_MAX_COMMAND_LENGTH]}..."
    return text


def list_job_rows(job: Job) -> list[tuple[str, str]]:
    """Return a label and a text for each thing that is known of the job."""
    if not job.command:
        return []

    rows = [(job.source.lstrip("-"), describe_command(job)), ("runs", _describe_main(job))]
    if job.main:
        rows += [("with", job.python), ("in", job.workdir)]
    rows.append(("as", job.user))
    return [(label, text) for label, text in rows if text]


def _describe_main(job: Job) -> str:
    if job.main:
        return job.main
    if any(problem.is_fatal for problem in job.problems):
        return "nothing, since it cannot start"
    if job.unfollowed or any(problem.doubt for problem in job.problems):
        return "not known"
    return "no job, so all GPU and MPI code is checked"
