"""Reads `[job]`: its command, and how it spans the targets of a run."""

import contextlib
import json
import re
import shlex
from typing import Any

from envcheck.matrix.location import KeyLocation
from envcheck.matrix.simple_values import read_stripped

MAX_PORT = 65535

_SINGLE_QUOTED_OR_PLAIN = re.compile(r""""[^"$`]*"|'[^']*'|\\.""", re.DOTALL)
_NEEDS_SHELL = re.compile(r"[;&|<>$`~\n]|^\w+=|^exec ")


def read_job(value: object, location: KeyLocation) -> dict[str, Any]:
    readers = {
        "command": _read_command,
        "together": _read_together,
        "ssh_port": _read_port,
        "addresses": _read_addresses,
    }

    table = location.read_fields(value, readers)
    return {key: readers[key](item, location.at(key)) for key, item in table.items()}


def split_command(text: str) -> tuple[str, ...]:
    """Return the words of a command line, or raise ValueError.

    As in a Dockerfile, it may be a JSON list. One that needs a shell gets one.
    """
    text = text.strip()
    document = None
    with contextlib.suppress(ValueError, RecursionError):
        document = json.loads(text)
    if isinstance(document, list) and all(isinstance(word, str) for word in document):
        return _check_words(document)

    words = _check_words(shlex.split(text))
    unquoted = _SINGLE_QUOTED_OR_PLAIN.sub("", text)
    if _NEEDS_SHELL.search(unquoted):
        return ("sh", "-c", text)
    return words


def _check_words(words: list[str]) -> tuple[str, ...]:
    if not words or not words[0].strip():
        raise ValueError("it names no program")
    if any("\0" in word for word in words):
        raise ValueError("it has a NUL character")
    return tuple(words)


def _read_command(value: object, location: KeyLocation) -> tuple[str, ...]:
    try:
        if isinstance(value, str):
            return split_command(value)
        words = location.read_list(value, lambda word, where: where.read_string(word))
        return _check_words(list(words))
    except ValueError as error:
        raise location.error(
            f'expected a command such as ["python", "train.py"]; {str(error).lower()}'
        ) from None


def _read_together(value: object, location: KeyLocation) -> bool:
    return location.read_flag(value)


def _read_port(value: object, location: KeyLocation) -> int:
    text = str(value)
    if not (re.fullmatch(r"[0-9]{1,5}", text.strip()) and 1 <= int(text) <= MAX_PORT):
        raise location.error(f"expected a port from 1 to {MAX_PORT}, such as 12345")
    return int(text)


def _read_addresses(value: object, location: KeyLocation) -> dict[str, str]:
    addresses = {}
    locations = {}
    for name, item, entry_location in location.read_entries(value):
        addresses[name] = read_stripped(item, entry_location)
        locations[name] = entry_location

    for name, address in addresses.items():
        if not re.fullmatch(r"\w[\w.-]*", address, re.ASCII):
            raise locations[name].error("expected a host name or an IPv4 address")

    return addresses
