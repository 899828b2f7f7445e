"""Reads glibc's log of LD_DEBUG=files, which alone shows what native code fails to open."""

from __future__ import annotations

import posixpath
import re

# Each line starts with the process id. The formats are those of elf/dl-load.c and elf/dl-open.c.
_LOG_LINE = re.compile(r"^ *\d+:\t.*\n?", re.MULTILINE)
_REQUEST = re.compile(r"\tfile=(.+) \[\d+\];  dynamically loaded by ")
_SUCCESS = re.compile(r"\topening file=(.+) \[\d+\]; direct_opencount=")


def strip_log(stderr: str) -> str:
    """Return what a process itself wrote to stderr."""
    return _LOG_LINE.sub("", stderr)


def list_failed_opens(stderr: str) -> list[str]:
    """Return the paths that were given to dlopen, and that never opened."""
    opened = set(_SUCCESS.findall(stderr))
    requested = dict.fromkeys(_REQUEST.findall(stderr))
    return [name for name in requested if posixpath.isabs(name) and name not in opened]
