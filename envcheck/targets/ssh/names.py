"""Parses the names of hosts, in an ssh:// target or in an MPI hostfile."""

from __future__ import annotations

import os
import re
import shlex
from typing import NamedTuple

from envcheck.decoding import decode_text
from envcheck.errors import TargetError, UsageError

_MAX_HOSTFILE_BYTES = 8 << 20
_MAX_QUOTED_LENGTH = 60  # of an invalid line in a message
_VALID_PORTS = range(1, 65536)

_USER = r"\w[\w.@\\$-]*"
_HOST_NAME = r"\w[\w.-]*"
_IPV6 = r"[0-9A-Fa-f]*:[0-9A-Fa-f]*:[0-9A-Fa-f:.]*(?:%\w+)?"
# [USER@]HOST[:PORT]. An IPv6 address needs brackets only if a port follows it.
_LOGIN = re.compile(
    rf"""
    (?:(?P<user>{_USER})@)?
    (?:
        (?:(?P<name>{_HOST_NAME})|\[(?P<bracketed_ipv6>{_IPV6})\])(?::(?P<port>\d{{1,9}}))?
        |(?P<bare_ipv6>{_IPV6})
    )
    """,
    re.ASCII | re.VERBOSE,
)
_USAGE = "Write ssh://[USER@]HOST[:PORT], or ssh://./FILE for an MPI hostfile."


class Login(NamedTuple):
    """A host, with the user and the port if they were given."""

    host: str
    user: str = ""
    port: int | None = None

    @property
    def options(self) -> list[str]:
        """The options of ssh that choose the user and the port."""
        options = []
        if self.user:
            options += ["-l", self.user]
        if self.port:
            options += ["-p", str(self.port)]
        return options

    def __str__(self) -> str:
        text = self.host
        if ":" in self.host:
            text = f"[{text}]"
        if self.user:
            text = f"{self.user}@{text}"
        if self.port:
            text = f"{text}:{self.port}"
        return text


def parse_login(text: str) -> Login:
    """Parse `[USER@]HOST[:PORT]`, or raise UsageError."""
    login = _match_login(text.removesuffix("/"))
    if login is None or (login.port is not None and login.port not in _VALID_PORTS):
        raise UsageError(f"{text!r} is not the name of a host. {_USAGE}")
    return login


def read_hostfile(path: str) -> list[Login]:
    """Return the hosts of a hostfile, each of them once. Raises TargetError.

    A line is `n1 slots=8` as for Open MPI and Horovod, `n1:8` as for MPICH, or a name that is
    repeated for each rank. `^n1` leaves a host out.
    """
    logins = []
    excluded_hosts = set()
    for number, line in enumerate(_read_hostfile_text(path).splitlines(), start=1):
        entry = line.partition("#")[0].strip()
        if not entry:
            continue

        login = _parse_hostfile_entry(entry.removeprefix("^"))
        if login is None:
            quoted = shlex.quote(entry[:_MAX_QUOTED_LENGTH])
            raise TargetError(
                f"{path}, line {number}: {quoted} is not a host entry such as `n1 slots=8` or "
                "`n1:8`."
            )

        if entry.startswith("^"):
            excluded_hosts.add(login.host)
        else:
            logins.append(login)

    included = [login for login in dict.fromkeys(logins) if login.host not in excluded_hosts]
    if not included:
        raise TargetError(f"the hostfile {path} names no host.")
    return included


def _read_hostfile_text(path: str) -> str:
    try:
        with open(os.path.expanduser(path), "rb") as file:
            data = file.read(_MAX_HOSTFILE_BYTES + 1)
    except OSError as error:
        raise TargetError(
            f"the hostfile {path} cannot be read: {error.strerror}. {_USAGE}"
        ) from None

    if len(data) > _MAX_HOSTFILE_BYTES:
        raise TargetError(
            f"{path} is not a hostfile: it is larger than {_MAX_HOSTFILE_BYTES >> 20} MB."
        )

    text = decode_text(data)
    if text is None:
        raise TargetError(f"the hostfile {path} is not a text file. Save it as UTF-8.")
    return text


def _parse_hostfile_entry(entry: str) -> Login | None:
    """Return the login of a line such as `n1 slots=8 port=2222`, or None if it is invalid."""
    name, *assignments = re.sub(r"\s*=\s*", "=", entry).split()
    login = _match_login(name)
    if login is None or not all("=" in assignment for assignment in assignments):
        return None

    settings = dict(assignment.split("=", 1) for assignment in assignments)
    user = settings.get("user") or settings.get("username") or login.user
    if user and not _match_login(f"{user}@host"):
        return None

    # The number in `n1:8` counts slots, so `login.port` is not used.
    port = settings.get("port")
    if port is None:
        return Login(login.host, user)
    if re.fullmatch("[0-9]{1,5}", port) and int(port) in _VALID_PORTS:
        return Login(login.host, user, int(port))
    return None


def _match_login(text: str) -> Login | None:
    """Return the parts of `[USER@]HOST[:PORT]`, or None if the text has another form."""
    match = _LOGIN.fullmatch(text)
    if match is None:
        return None

    return Login(
        host=match["name"] or match["bracketed_ipv6"] or match["bare_ipv6"],
        user=match["user"] or "",
        port=int(match["port"]) if match["port"] else None,
    )
