"""Finds variables that send a library of the job to a directory of plugins that is not there."""

from __future__ import annotations

import re
from typing import Iterator

from envcheck.core.context import TargetContext
from envcheck.core.facts.loading import EntryPoint
from envcheck.core.facts.reach import PluginPath
from envcheck.core.filesystem import absolute_path
from envcheck.core.formats.sonames import stem

_PLUGIN_VARIABLE = re.compile(r"([A-Z0-9]+)\w*_(PLUGINS?|BACKENDS?)_(DIR|PATH)")


def find_absent_plugin_paths(
    context: TargetContext, entries: list[EntryPoint]
) -> Iterator[PluginPath]:
    """Yield each such variable, with a library of the job that is named for its project."""
    for variable, value in context.env.items():
        match = _PLUGIN_VARIABLE.fullmatch(variable)
        if match is None or not value:
            continue

        with context.gap_on_error("versions"):
            paths = [absolute_path(part, context.launch.workdir) for part in value.split(":")]
            if any(map(context.tree.realpath, paths)):
                continue

            reader = _find_library(entries, project=match.group(1).lower())
            if reader:
                yield PluginPath(variable, value, reader)


def _find_library(entries: list[EntryPoint], project: str) -> str | None:
    for entry in entries:
        for library in entry.libraries:
            if entry.need != "none" and stem(library.name).lower() == f"lib{project}":
                return library.copy.path
    return None
