"""Python packages in the home directory of the user who calls Apptainer."""

from collections.abc import Iterator

from envcheck.core.findings import Finding, Outcome
from envcheck.model.case import Case
from envcheck.rules.apptainer.job import WHERE_TO_SET, list_apptainer_hosts
from envcheck.rules.engine.define import finding, rule


@rule("apptainer-user-site")
def apptainer_user_site(case: Case) -> Iterator[Finding]:
    """Packages in the caller's ~/.local can replace the image's.

    Cause: Apptainer mounts the caller's home, and Python looks in ~/.local before its own
    site-packages. A venv without the system's packages does not. Neither does a job started with
    `--no-home` or `--containall`.

    Fix: Set PYTHONNOUSERSITE=1 with ENV or in `%environment`.
    """
    apptainer = case.facts.apptainer
    python = case.facts.python
    if apptainer is None or python is None or not apptainer.user_site:
        return

    version = python.version or "3.X"
    release = ".".join(version.split(".")[:2])
    message = (
        f"Apptainer mounts the caller's home, and {python.path} prefers what is in "
        f"~/.local/lib/python{release}/site-packages to the image's packages."
    )
    fix = f"Set PYTHONNOUSERSITE=1 {WHERE_TO_SET}, or start the job with --no-home."

    for host in list_apptainer_hosts(case):
        yield finding("PYTHONNOUSERSITE", Outcome.WARN, message, fix=fix, host=host)
