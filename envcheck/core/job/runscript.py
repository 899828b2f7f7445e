"""The command line that `apptainer run` starts."""

from __future__ import annotations

import re
import shlex
from typing import NamedTuple

from envcheck.core.filesystem import FileSystem

RUNSCRIPT = "/.singularity.d/runscript"

# The runscript of a Docker image holds each of the two as a quoted list of quoted words.
_OCI_SETTINGS = re.compile(r"(?ms)^OCI_ENTRYPOINT=(.*?)\nOCI_CMD=('.*?'|\".*?\")$")


class Runscript(NamedTuple):
    entrypoint: tuple[str, ...]
    cmd: tuple[str, ...] = ()
    is_from_docker: bool = False


def read_runscript(tree: FileSystem) -> Runscript | None:
    """Return an image's runscript, or None if it has no command. Raises Unreadable."""
    text = tree.text(RUNSCRIPT)
    if text is None:
        return None

    settings = _OCI_SETTINGS.search(text)
    if settings is None:
        first_line = text.partition("\n")[0]
        interpreter = first_line[2:].split() if first_line.startswith("#!") else ["sh"]
        return Runscript((*interpreter, RUNSCRIPT))

    try:
        entrypoint, cmd = map(_split_quoted_words, settings.groups())
    except ValueError:
        return None
    return Runscript(entrypoint, cmd, is_from_docker=True) if entrypoint or cmd else None


def _split_quoted_words(text: str) -> tuple[str, ...]:
    words = shlex.split(" ".join(shlex.split(text)))

    # shlex leaves the backslash before these two characters, and a shell does not.
    return tuple(re.sub(r"\\([$`])", r"\1", word) for word in words)
