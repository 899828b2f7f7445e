"""Hosts that are reached with the user's own ssh and its configuration."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Sequence

from envcheck.errors import TargetError, UsageError
from envcheck.model.progress import Progress
from envcheck.targets.base import BaseTarget, Target, silent
from envcheck.targets.job_node import JobNode
from envcheck.targets.ssh.logins import FAILED, Logins
from envcheck.targets.ssh.names import Login, read_hostfile, read_login
from envcheck.targets.transport.collector import Command, NotStarted, last_line
from envcheck.targets.transport.prefix import output_of
from envcheck.targets.transport.remote import GREETING, HANGS, Cluster, Remote
from envcheck.targets.transport.remote_shell import SHELL_SCRIPT, escape_for_printf

# ssh takes the first value that it is given for an option, so the user's come between these two.
_FIXED = ("-T", "-oBatchMode=yes", "-oRemoteCommand=none", "-oClearAllForwardings=yes")
_DEFAULTS = (
    "-oConnectTimeout=20",
    "-oServerAliveInterval=15",
    "-oServerAliveCountMax=4",
    "-oLogLevel=INFO",
)
_BAD_OPTION = re.compile(
    r"^(command-line.*|.*(unknown|illegal) option.*|Can't open user config.*)", re.MULTILINE
)
# The last line then only says that the connection was closed.
_FROM_JUMP_HOST = re.compile(
    r"^(channel \d+: open failed|ssh: |\S+: Permission denied).{0,400}", re.MULTILINE
)
_FIXES = (
    (
        "Permission denied",
        "envcheck never prompts: load your key with ssh-add, or name it in ~/.ssh/config.",
    ),
    (
        "HAS CHANGED",
        "Its host key has changed. If that is expected, remove the old one with ssh-keygen -R.",
    ),
    ("Host key verif", "Log in once, or pass --engine-option=-oStrictHostKeyChecking=accept-new."),
    ("Could not resolve", "Check the name, and ~/.ssh/config."),
    ("pam_slurm", "Without a job there, Slurm lets nobody in. Use slurm:// instead."),
    ("open failed", "Check that the node is up, and that the jump host reaches its sshd."),
    (
        "_exchange_identification",
        "Its sshd, or the jump host's, turns connections away: see that log.",
    ),
    ("", "Check that the node is up, and that sshd listens on that port."),
)
_logins = Logins()


def open_ssh(text: str, name: str, options: Sequence[str], timeout: float) -> Target:
    is_file = name.startswith(("/", "./", "../", "~"))
    logins = read_hostfile(name) if is_file else [read_login(name)]
    if not shutil.which("ssh"):
        raise TargetError(f"{text}: there is no ssh on PATH. Install OpenSSH's client.")
    return (
        Hostfile(text, logins, options, timeout)
        if is_file
        else SshHost(text, logins[0], options, timeout)
    )


def for_any_shell(script: str) -> str:
    """A command that has /bin/sh run `script`, whether sh, csh or fish reads it first.

    Inside single quotes csh expands "!" and ends at a newline, and fish reads backslashes. Outside them all three
    read a backslash alike. So newlines travel as printf's escapes, and the rest is escaped outside the quotes.
    """
    quoted = re.sub(r"['\\!]", lambda found: f"'\\{found[0]}'", escape_for_printf(script))
    return f"""exec /bin/sh -c 'eval "$(printf %b "$1")"' sh '{quoted}'"""


class SshHost(Remote):
    scheduler = None
    hardware = ""

    def __init__(
        self, name: str, login: Login, options: Sequence[str], timeout: float = 0.0
    ) -> None:
        super().__init__(name, login.host, timeout=timeout)
        self.login = login
        self.ssh_port = login.port
        self._options = options

    def as_job_node(self) -> JobNode:
        return self

    def address(self) -> str:
        """Its name once ~/.ssh/config has had its say, which other machines may lack."""
        settings = output_of(self._ssh("-G"), "", GREETING).stdout
        found = re.search(r"^hostname (\S+)$", settings, re.MULTILINE)
        return found[1] if found else self.host

    def _shell(self) -> Command:
        return self._ssh(command=[for_any_shell(SHELL_SCRIPT)])

    def _start_shell(self, command: Command) -> subprocess.Popen[bytes]:
        return _logins.start(command, self.start_timeout)

    def _ssh(self, *first: str, command: Sequence[str] = ()) -> Command:
        argv = [
            "ssh",
            *first,
            *_FIXED,
            *self.login.options,
            *self._options,
            *_DEFAULTS,
            "--",
            self.host,
            *command,
        ]
        # The ssh of a ProxyJump is not told of BatchMode. It has no terminal, and so this is its last way to ask.
        return Command(argv, {**os.environ, "SSH_ASKPASS_REQUIRE": "never"})

    def _unreached(self, status: int | None, said: str) -> str:
        if self._options and (refused := _BAD_OPTION.search(said)):
            raise UsageError(f"ssh refused an --engine-option: {refused[0].strip()}")
        if status is None:
            return f"it hangs: ssh ran no command there within {self.start_timeout:g} s. {HANGS}"
        if status != FAILED:
            cause = last_line(said) or f"exit status {status}"
            return f"its login does not run commands ({cause}). Check the account's shell, and sshd's ForceCommand."
        fix = next(fix for sign, fix in _FIXES if sign in said)
        from_jump_host = _FROM_JUMP_HOST.search(said)
        cause = from_jump_host[0].strip() if from_jump_host else last_line(said)
        return f"it cannot be reached: {cause.rstrip('.') or 'ssh gave no reason'}. {fix}"

    def _check_start(self, program: str, failure: NotStarted) -> None:
        if failure.status == FAILED:
            raise TargetError(self._unreached(FAILED, failure.output))


class Hostfile(Cluster):
    def __init__(
        self, name: str, logins: Sequence[Login], options: Sequence[str], timeout: float
    ) -> None:
        self.name = name
        self._hosts = [SshHost(f"ssh://{login}", login, options, timeout) for login in logins]

    @contextlib.contextmanager
    def members(self, progress: Progress = silent) -> Iterator[Sequence[BaseTarget]]:
        yield self._hosts
