"""An entry of an image's history as a Dockerfile would have it, without what may be a secret."""

from __future__ import annotations

import re

from envcheck.core.redaction import Redactor

MAX_LENGTH = 200
_MAX_READ = 4000
_SHELL = r"/(?:usr/)?bin/(?:ba|da)?sh (?:-\w+ (?:\w+ )?)*?-\w*c "
# Builders put the values of build arguments before a command: `|2 A=x B=y /bin/sh -c ...`.
_ARGUMENTS = re.compile(rf"^(?:RUN )?\|\d+ (?:.*?(?={_SHELL})|(?:\w+=\S* )*)", re.DOTALL)


def normalised(created_by: str) -> str:
    """From the spellings of Docker's classic builder, BuildKit, Buildah and Kaniko."""
    text = created_by.removesuffix("# buildkit").strip()
    had_arguments = _ARGUMENTS.match(text)
    text = _ARGUMENTS.sub("", text)
    if found := re.match(rf"{_SHELL}#\(nop\)\s*", text):
        return text[found.end() :]
    command, shells = re.subn(rf"^(?:RUN )?{_SHELL}", "", text)
    return f"RUN {command}" if shells or had_arguments else text


def shown(instruction: str, redactor: Redactor) -> str:
    """Return the instruction on one line, redacted and then shortened."""
    words = instruction[:_MAX_READ].split()
    if len(instruction) > _MAX_READ:
        words.pop()  # half a token would not be recognised

    return shortened(redactor.command(" ".join(words)))


def shortened(text: str) -> str:
    return text if len(text) <= MAX_LENGTH else text[: MAX_LENGTH - 3] + "..."


def settings(instruction: str) -> dict[str, str]:
    """What an ENV sets. Builders drop the quotes, so a value runs up to the next NAME=."""
    if not instruction.startswith("ENV "):
        return {}
    text = instruction[3:].rstrip()
    if plain := re.fullmatch(r"\s+(\w+)\s+(.*)", text, re.DOTALL):
        return {plain[1]: plain[2].strip("\"'")}
    pieces = re.split(r"\s(\w+)=", text)
    return {
        name: value.strip().strip("\"'")
        for name, value in zip(pieces[1::2], pieces[2::2], strict=True)
    }
