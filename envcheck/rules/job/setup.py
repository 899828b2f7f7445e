"""Tells an import that is broken from one that lacks what the job itself would set up.

The job's imports are tried without its application, its secrets and its network.
"""

import re

from envcheck.core.facts.loading import EntryPoint
from envcheck.model.case import Case

# Errors that say that the installation is at fault, whatever else their text holds
_BROKEN_INSTALLATION = re.compile(
    r"ModuleNotFoundError|AttributeError|SyntaxError|cannot import name|undefined symbol|\.so\b"
)
_LACKS_SETUP = re.compile(
    r"\benv(iron(ment)?)?\b|token|credential|api.?key|secret|password|licen[sc]e|authenticat"
    r"|display|connect|name resolution|name or service|network|urlopen|timed out"
    r"|not ?configured|improperlyconfigured|settings|notready|(?-i:KeyError: '[A-Z_0-9]+')",
    re.IGNORECASE,
)


def may_lack_job_setup(case: Case, entry: EntryPoint) -> bool:
    """Return whether an import that only the job asks for may work in the job itself."""
    is_named = entry.name in case.matrix.imports or entry.origin == "core"
    if is_named or entry.probe is None or entry.name not in case.facts.job.imports:
        return False

    if entry.probe.result == "hang":  # as when it waits for a server
        return True
    if case.facts.job.may_repair(entry.probe.error):
        return True
    if entry.probe.result == "crash" or _BROKEN_INSTALLATION.search(entry.probe.error):
        return False
    return _LACKS_SETUP.search(entry.probe.error) is not None
