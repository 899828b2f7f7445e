"""Hosts as a target or an MPI hostfile names them."""

from __future__ import annotations

import os
import re
import shlex
from typing import NamedTuple

from envcheck.decoding import decode_text
from envcheck.errors import TargetError, UsageError

MAX_HOSTFILE = 8 << 20
HOST = r"\w[\w.-]*"
_IPV6 = r"[0-9A-Fa-f]*:[0-9A-Fa-f]*:[0-9A-Fa-f:.]*(?:%\w+)?"
_LOGIN = re.compile(
    rf"(?:(\w[\w.@\\$-]*)@)?(?:(?:({HOST})|\[({_IPV6})\])(?::(\d{{1,9}}))?|({_IPV6}))", re.ASCII
)
_FORMS = "Write ssh://[USER@]HOST[:PORT], or ssh://./FILE for an MPI hostfile."


class Login(NamedTuple):
    host: str
    user: str = ""
    port: int | None = None

    @property
    def options(self) -> list[str]:
        return [
            *(["-l", self.user] if self.user else []),
            *(["-p", str(self.port)] if self.port else []),
        ]

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return (
            (f"{self.user}@" if self.user else "") + host + (f":{self.port}" if self.port else "")
        )


def read_login(text: str) -> Login:
    login = _split(text.removesuffix("/"))
    if login is None or (login.port is not None and not 0 < login.port < 65536):
        raise UsageError(f"{text!r} is not the name of a host. {_FORMS}")
    return login


def read_hostfile(path: str) -> list[Login]:
    """Open MPI's and Horovod's `n1 slots=8`, MPICH's `n1:8`, or one name for each rank. Each host comes once."""
    text = _read_text(path)
    logins, excluded = [], set()
    for number, line in enumerate(text.splitlines(), 1):
        if entry := line.partition("#")[0].strip():
            login = _entry(entry.removeprefix("^"))
            if login is None:
                shown = shlex.quote(entry[:60])
                raise TargetError(
                    f"{path}, line {number}: {shown} is no host, as in `n1 slots=8` or `n1:8`."
                )
            excluded.add(login.host) if entry.startswith("^") else logins.append(login)
    kept = [login for login in dict.fromkeys(logins) if login.host not in excluded]
    if not kept:
        raise TargetError(f"the hostfile {path} names no host.")
    return kept


def _read_text(path: str) -> str:
    try:
        with open(os.path.expanduser(path), "rb") as file:
            data = file.read(MAX_HOSTFILE + 1)
    except OSError as error:
        raise TargetError(
            f"the hostfile {path} cannot be read: {error.strerror}. {_FORMS}"
        ) from None
    if len(data) > MAX_HOSTFILE:
        raise TargetError(f"{path} is no hostfile: it is larger than {MAX_HOSTFILE >> 20} MB.")

    text = decode_text(data)
    if text is None:
        raise TargetError(f"the hostfile {path} is not a text file. Save it as UTF-8.")
    return text


def _entry(line: str) -> Login | None:
    first, *words = re.sub(r"\s*=\s*", "=", line).split()
    login = _split(first)  # its number counts slots, and is no port
    if login is None or not all("=" in word for word in words):
        return None
    settings = dict(word.split("=", 1) for word in words)
    user = settings.get("user") or settings.get("username") or login.user
    port = settings.get("port")
    if port is not None and not (re.fullmatch("[0-9]{1,5}", port) and 0 < int(port) < 65536):
        return None
    return (
        Login(login.host, user, int(port) if port else None)
        if not user or _split(f"{user}@host")
        else None
    )


def _split(text: str) -> Login | None:
    match = _LOGIN.fullmatch(text)
    if match is None:
        return None
    user, name, bracketed, number, bare = match.groups()
    return Login(name or bracketed or bare, user or "", int(number) if number else None)
