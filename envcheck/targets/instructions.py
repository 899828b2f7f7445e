"""An entry of an image's history as a Dockerfile would have it, without what may be a secret."""

from __future__ import annotations

import re

from envcheck.core.collect.activation.secrets import redact
from envcheck.core.facts import HIDDEN

MAX_LENGTH = 200
_MAX_READ = 4000
_SHELL = r"/(?:usr/)?bin/(?:ba|da)?sh (?:-\w+ (?:\w+ )?)*?-\w*c "
# Builders put the values of build arguments before a command: `|2 A=x B=y /bin/sh -c ...`.
_ARGUMENTS = re.compile(rf"^(?:RUN )?\|\d+ (?:.*?(?={_SHELL})|(?:\w+=\S* )*)", re.DOTALL)
# Kept from `redact`, which hides whatever follows an equals sign: torch==2.6 and nccl=2.14.3-1.
_PIN = re.compile(r"(?<=[\w\]])==?(?=\d+\.[\d*][\w.*+~-]{0,30}(?:[\s\"';]|$))")
_SECRET_NAME = re.compile(r"(?i)(token|secret|pass|key|credential|auth|pwd)[\w-]*$")
_CREDENTIALS = re.compile(
    r"""(?ix) ( \b(?:curl|wget)\b[^;&|]*?\s(?:-u|--user|--proxy-user)\s* | \b(?:login|sshpass)\b[^;&|]*?\s-p\s*
              | \b[\w-]*(?:authorization|token|secret|password|api-?key)["']?\s*:\s*(?:(?:bearer|basic|token)\s+)?
              | \b(?:bearer|password|[\w.-]*(?:_auth|token))\s+(?!-) )
        (?:"[^"]*"|'[^']*'|[^\s"';]+)"""
)
_ECHOED = re.compile(r"""\b((?:echo|printf)\s)[^;&|]*(?=\|\s*(?:sudo\s+)?(?:chpasswd|passwd|base64|\w+ login)|>)""")
_TOKENS = re.compile(r"\b(?:hf_|gh[pousr]_|github_pat_|glpat-|nvapi-|sk-|pypi-|xox\w-|AKIA|ASIA|eyJ)[\w.-]{16,}")


def normalised(created_by: str) -> str:
    """From the spellings of Docker's classic builder, BuildKit, Buildah and Kaniko."""
    text = created_by.removesuffix("# buildkit").strip()
    had_arguments = _ARGUMENTS.match(text)
    text = _ARGUMENTS.sub("", text)
    if found := re.match(rf"{_SHELL}#\(nop\)\s*", text):
        return text[found.end() :]
    command, shells = re.subn(rf"^(?:RUN )?{_SHELL}", "", text)
    return f"RUN {command}" if shells or had_arguments else text


def shown(instruction: str) -> str:
    """On one line, masked and then shortened."""
    text = " ".join(instruction[:_MAX_READ].split()[: -1 if len(instruction) > _MAX_READ else None])
    text = _PIN.sub(_protected, text.replace("\0", ""))
    text = _ECHOED.sub(rf"\1{HIDDEN} ", _CREDENTIALS.sub(rf"\1{HIDDEN}", _TOKENS.sub(HIDDEN, text)))
    return shortened(redact(text).replace("\0", "="))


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
    return {name: value.strip().strip("\"'") for name, value in zip(pieces[1::2], pieces[2::2], strict=True)}


def _protected(pin: re.Match[str]) -> str:
    secret = _SECRET_NAME.search(pin.string[max(pin.start() - 60, 0) : pin.start()].rpartition(" ")[2])
    return pin[0] if secret else "\0" * len(pin[0])
