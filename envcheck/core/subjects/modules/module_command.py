"""The module command's own list, which includes what modulerc programs and a site's hooks decide.

`module` is a shell function around a program that prints shell code. The list goes to stderr, and
a failure may show only in that code, as a last line that is false.
"""

from __future__ import annotations

import re
from dataclasses import replace

from envcheck.core.context import TargetContext
from envcheck.core.facts.modules import Catalogue
from envcheck.core.formats.modulefiles import ListedModule, parse_listing
from envcheck.core.process.child import run_child
from envcheck.core.redaction import redact
from envcheck.core.subjects.modules.data import LISTING_ENV, ModuleSystem

LISTING_TIMEOUT = 30.0
MAX_LISTING_SIZE = 16 << 20
MAX_ERROR_LENGTH = 300

_FAILING_SHELL_CODE = re.compile(rb"^(false|test 0 = 1);?$", re.MULTILINE)
_FORBIDDEN_TAG = "F"
_HIDDEN_TAG = "H"


def query_module_command(
    context: TargetContext, system: ModuleSystem, command: str, from_files: Catalogue
) -> Catalogue:
    """Return the catalogue, corrected by what `module avail` lists.

    What the files say stands if there is nothing to list, or if the command takes too long.
    """
    if not (from_files.modules or from_files.aliases or from_files.refused):
        return from_files

    context.progress("listing modules")
    env = {**context.env, **LISTING_ENV, "MODULEPATH": ":".join(from_files.folders)}

    last_error = ""
    for arguments in system.listing_arguments:
        try:
            ended = run_child(
                [command, *arguments],
                env=env,
                cwd=context.launch.workdir,
                timeout=min(LISTING_TIMEOUT, context.plan.timeout),
                keep=MAX_LISTING_SIZE,
            )
        except OSError as error:
            return replace(from_files, error=f"it cannot be started: {error.strerror}")
        if ended.timed_out:
            return from_files

        output = ended.stderr.decode("utf-8", "surrogateescape")
        if ended.status == 0 and not _FAILING_SHELL_CODE.search(ended.stdout):
            return _merge_listing(from_files, list(parse_listing(output)))

        one_line = " ".join(redact(output, context.env).split())
        last_error = one_line[-MAX_ERROR_LENGTH:] or f"it exited with status {ended.status}"

    return replace(from_files, error=last_error)


def _merge_listing(from_files: Catalogue, rows: list[ListedModule]) -> Catalogue:
    if not rows:  # a wrapper may have sent the list elsewhere
        return from_files

    # Old releases cannot list hidden modules, and load them all the same.
    modules = {name: from_files.modules[name] for name in from_files.hidden}
    hidden = set(from_files.hidden)
    aliases = dict(from_files.aliases)
    refused = dict(from_files.refused)

    for row in reversed(rows):
        if _FORBIDDEN_TAG in row.tags:
            modules.pop(row.name, None)
            refused.setdefault(row.name, "a modulerc file forbids it")
        elif row.target:
            aliases[row.name] = row.target
        elif not (row.alias and row.name in aliases):
            modules[row.name] = row.directory
            if _HIDDEN_TAG in row.tags:
                hidden.add(row.name)

            package = row.name.rpartition("/")[0]
            for symbol in row.symbols:
                aliases[f"{package}/{symbol}"] = row.name

    for name in from_files.modules:
        refused.setdefault(name, "`module avail` does not list it")

    return replace(
        from_files,
        modules=dict(sorted(modules.items())),
        hidden=tuple(sorted(hidden.intersection(modules))),
        aliases=aliases,
        refused={name: reason for name, reason in refused.items() if name not in modules},
        asked=True,
    )
