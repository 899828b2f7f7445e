"""Reads the settings of MPI, UCX and hwloc from variables and from files."""

from __future__ import annotations

from typing import Callable, Iterable

from envcheck.core.context import TargetContext
from envcheck.core.facts.mpi import Setting
from envcheck.core.filesystem import Unreadable
from envcheck.core.redaction import redact

# Fields of a line of /etc/passwd
_NAME_FIELD = 0
_UID_FIELD = 2
_HOME_FIELD = 5


def find_home(context: TargetContext) -> str:
    """Return the job's home directory.

    A container engine sets HOME from the image's accounts, so the image's variables often lack it.
    """
    return context.env.get("HOME") or find_account_home(context)


def find_account_home(context: TargetContext) -> str:
    """Return the home directory that /etc/passwd has for the job's user, or else "/"."""
    user = context.launch.user.partition(":")[0] or "0"
    accounts = context.tree.text("/etc/passwd") or ""

    for line in accounts.splitlines():
        fields = line.split(":")
        if len(fields) > _HOME_FIELD and user in (fields[_NAME_FIELD], fields[_UID_FIELD]):
            return fields[_HOME_FIELD]
    return "/"


def read_variable(context: TargetContext, *names: str) -> Setting | None:
    """Return the first of these variables that is set."""
    for name in names:
        if name in context.env:
            return Setting(name, redact(context.env[name], context.env))
    return None


def read_settings_files(
    context: TargetContext, paths: Iterable[str], parse: Callable[[str], dict[str, str]]
) -> dict[str, Setting]:
    """Return the settings in some files, by name. The first file that sets a name wins."""
    settings: dict[str, Setting] = {}

    for path in paths:
        try:
            text = context.tree.text(path) or ""
        except Unreadable:
            if context.launch.as_job_user:
                continue  # the job cannot read it either
            raise

        for name, value in parse(text).items():
            settings.setdefault(name, Setting(name, redact(value, context.env), file=path))

    return settings
