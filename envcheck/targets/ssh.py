"""Hosts that are reached with the user's own ssh and its configuration."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
from collections.abc import Iterator, Sequence

from envcheck.errors import TargetError, UsageError
from envcheck.targets.base import Target, silent
from envcheck.targets.prefix import output_of
from envcheck.targets.remote import GREETING, HANGS, Cluster, Remote
from envcheck.targets.ssh_names import Login, read_hostfile, read_login
from envcheck.targets.transport import Command, NotStarted, Progress, last_line

FAILED = 255  # ssh's own status
# ssh takes the first value that it is given for an option, so the user's come between these two.
_FIXED = ("-T", "-oBatchMode=yes", "-oRemoteCommand=none", "-oClearAllForwardings=yes")
_DEFAULTS = ("-oConnectTimeout=20", "-oServerAliveInterval=15", "-oServerAliveCountMax=4")
_BAD_OPTION = re.compile(r"^(command-line.*|.*(unknown|illegal) option.*|Can't open user config.*)", re.MULTILINE)
_FIXES = (
    ("Permission denied", "envcheck never prompts: load your key with ssh-add, or name it in ~/.ssh/config."),
    ("HAS CHANGED", "Its host key has changed. If that is expected, remove the old one with ssh-keygen -R."),
    ("Host key verif", "Log in once, or pass --engine-option=-oStrictHostKeyChecking=accept-new."),
    ("Could not resolve", "Check the name, and ~/.ssh/config."),
    ("pam_slurm", "Without a job there, Slurm lets nobody in. Use slurm:// instead."),
    ("", "Check that the node is up, and that sshd listens on that port."),
)


def open_ssh(text: str, name: str, options: Sequence[str]) -> Target:
    is_file = name.startswith(("/", "./", "../", "~"))
    logins = read_hostfile(name) if is_file else [read_login(name)]
    if not shutil.which("ssh"):
        raise TargetError(f"{text}: there is no ssh on PATH. Install OpenSSH's client.")
    return Hostfile(text, logins, options) if is_file else Host(text, logins[0], options)


def for_any_shell(script: str) -> str:
    """A command that has /bin/sh run `script`, whether sh, csh or fish reads it first.

    Inside single quotes csh expands "!" and ends at a newline, and fish reads backslashes. Outside them all three
    read a backslash alike. So newlines travel as printf's escapes, and the rest is escaped outside the quotes.
    """
    escaped = script.replace("\\", "\\\\").replace("\n", "\\n")
    quoted = re.sub(r"['\\!]", lambda found: f"'\\{found[0]}'", escaped)
    return f"""exec /bin/sh -c 'eval "$(printf %b "$1")"' sh '{quoted}'"""


class Host(Remote):
    def __init__(self, name: str, login: Login, options: Sequence[str]) -> None:
        super().__init__(name, login.host)
        self.login = login
        self._options = options

    def address(self) -> str:
        """Its name once ~/.ssh/config has had its say, which other machines may lack."""
        settings = output_of(self._ssh("-G"), "", GREETING).stdout
        found = re.search(r"^hostname (\S+)$", settings, re.MULTILINE)
        return found[1] if found else self.host

    def _shell(self, script: str) -> Command:
        return self._ssh(command=[for_any_shell(script)])

    def _ssh(self, *first: str, command: Sequence[str] = ()) -> Command:
        argv = ["ssh", *first, *_FIXED, *self.login.options, *self._options, *_DEFAULTS, "--", self.host, *command]
        # The ssh of a ProxyJump is not told of BatchMode. It has no terminal, and so this is its last way to ask.
        return Command(argv, {**os.environ, "SSH_ASKPASS_REQUIRE": "never"})

    def _unreached(self, status: int | None, said: str) -> str:
        if self._options and (refused := _BAD_OPTION.search(said)):
            raise UsageError(f"ssh refused an --engine-option: {refused[0].strip()}")
        if status is None:
            return f"it hangs: ssh ran no command there within {GREETING:g} s. {HANGS}"
        if status != FAILED:
            cause = last_line(said) or f"exit status {status}"
            return f"its login does not run commands ({cause}). Check the account's shell, and sshd's ForceCommand."
        fix = next(fix for sign, fix in _FIXES if sign in said)
        return f"it cannot be reached: {last_line(said).rstrip('.') or 'ssh gave no reason'}. {fix}"

    def _check_start(self, program: str, failure: NotStarted) -> None:
        if failure.status == FAILED:
            raise TargetError(self._unreached(FAILED, failure.output))


class Hostfile(Cluster):
    def __init__(self, name: str, logins: Sequence[Login], options: Sequence[str]) -> None:
        self.name = name
        self._hosts = [Host(f"ssh://{login}", login, options) for login in logins]

    @contextlib.contextmanager
    def members(self, progress: Progress = silent) -> Iterator[Sequence[Target]]:
        yield self._hosts
