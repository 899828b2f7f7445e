"""Which imports are known to share the job's process."""

from envcheck.core.facts.loading import EntryPoint
from envcheck.core.facts.one_process import OneProcess
from envcheck.model.case import Case, once_per_case


def get_one_process(case: Case) -> OneProcess:
    """Return the record of the job's process. It is empty if the target has no Python."""
    return case.facts.python.one_process if case.facts.python else OneProcess()


@once_per_case
def find_job_imports(case: Case) -> list[EntryPoint]:
    """Return the imports of that process in order, less those that only another matrix declared."""
    imports = {entry.name: entry for entry in case.entries_of_kind("import")}
    return [imports[name] for name in get_one_process(case).imports if name in imports]
