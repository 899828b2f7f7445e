"""The module command's own list, which takes in what modulerc programs and a site's hooks decide.

`module` is a shell function around a program that prints shell code. The list goes to stderr, and a failure
may show only in that code, as a last line that is false.
"""

from __future__ import annotations

import re
from dataclasses import replace

from envcheck.core.context import TargetContext
from envcheck.core.facts.modules import Catalogue
from envcheck.core.formats.modulefiles import Listed, listing
from envcheck.core.process.child import run_child
from envcheck.core.redaction import redact
from envcheck.core.subjects.modules.data import LISTING_ENV, System

SECONDS = 30.0
MAX_LISTING = 16 << 20
_FAILED = re.compile(rb"^(false|test 0 = 1);?$", re.MULTILINE)


def ask(context: TargetContext, system: System, command: str, read: Catalogue) -> Catalogue:
    """`read` is what the files say, and stands if there is nothing to list or the command takes too long."""
    if not (read.modules or read.aliases or read.refused):
        return read
    context.progress("listing modules")
    env = {**context.env, **LISTING_ENV, "MODULEPATH": ":".join(read.folders)}
    errors = []
    for arguments in system.listings:
        seconds = min(SECONDS, context.plan.timeout)
        try:
            ended = run_child(
                [command, *arguments],
                env=env,
                cwd=context.launch.workdir,
                timeout=seconds,
                keep=MAX_LISTING,
            )
        except OSError as error:
            return replace(read, error=f"it cannot be started: {error.strerror}")
        if ended.timed_out:
            return read
        said = ended.stderr.decode("utf-8", "surrogateescape")
        if ended.status == 0 and not _FAILED.search(ended.stdout):
            return _merged(read, list(listing(said)))
        errors.append(
            " ".join(redact(said, context.env).split())[-300:]
            or f"it ended with status {ended.status}"
        )
    return replace(read, error=errors[-1])


def _merged(read: Catalogue, rows: list[Listed]) -> Catalogue:
    if not rows:  # a wrapper may have sent the list elsewhere
        return read
    # Old releases cannot list hidden modules, and load them all the same.
    modules = {name: read.modules[name] for name in read.hidden}
    hidden, aliases, refused = set(read.hidden), dict(read.aliases), dict(read.refused)
    for row in reversed(rows):
        if "F" in row.tags:
            modules.pop(row.name, None)
            refused.setdefault(row.name, "a modulerc file forbids it")
        elif row.target:
            aliases[row.name] = row.target
        elif not (row.alias and row.name in aliases):
            modules[row.name] = row.folder
            hidden.update([row.name] if "H" in row.tags else [])
            aliases.update(
                {f"{row.name.rpartition('/')[0]}/{symbol}": row.name for symbol in row.symbols}
            )
    refused.update(
        {name: "`module avail` does not list it" for name in read.modules if name not in refused}
    )
    return replace(
        read,
        modules=dict(sorted(modules.items())),
        hidden=tuple(sorted(hidden.intersection(modules))),
        aliases=aliases,
        refused={name: why for name, why in refused.items() if name not in modules},
        asked=True,
    )
