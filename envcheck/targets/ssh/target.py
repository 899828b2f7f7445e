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
from envcheck.targets.base import BaseTarget, Target, ignore_progress
from envcheck.targets.job_node import JobNode
from envcheck.targets.ssh.login_throttle import SSH_ERROR_STATUS, LoginThrottle
from envcheck.targets.ssh.names import Login, parse_login, read_hostfile
from envcheck.targets.transport.collector import CollectorNotStarted
from envcheck.targets.transport.process import Command, find_error_line, run_command
from envcheck.targets.transport.remote import HANG_FIX, MIN_START_TIMEOUT, Cluster, RemoteNode
from envcheck.targets.transport.remote_shell import SHELL_SCRIPT, escape_for_printf

_HOSTFILE_PREFIXES = ("/", "./", "../", "~")

# ssh takes the first value that it is given for an option, so the user's come between these two.
_FORCED_OPTIONS = ("-T", "-oBatchMode=yes", "-oRemoteCommand=none", "-oClearAllForwardings=yes")
_DEFAULT_OPTIONS = (
    "-oConnectTimeout=20",
    "-oServerAliveInterval=15",
    "-oServerAliveCountMax=4",
    "-oLogLevel=INFO",
)

_REFUSED_OPTION = re.compile(
    r"^(command-line.*|.*(unknown|illegal) option.*|Can't open user config.*)", re.MULTILINE
)
# The cause of a failure behind a jump host. The last line only says that the connection was closed.
_JUMP_HOST_ERROR = re.compile(
    r"^(channel \d+: open failed|ssh: |\S+: Permission denied).{0,400}", re.MULTILINE
)
# The first of these that ssh printed chooses the fix.
_FIXES_BY_ERROR = {
    "Permission denied": (
        "envcheck never prompts: load your key with ssh-add, or name it in ~/.ssh/config."
    ),
    "HAS CHANGED": (
        "Its host key has changed. If that is expected, remove the old one with ssh-keygen -R."
    ),
    "Host key verif": "Log in once, or pass --engine-option=-oStrictHostKeyChecking=accept-new.",
    "Could not resolve": "Check the name, and ~/.ssh/config.",
    "pam_slurm": "Slurm denies logins to users who have no job on the node. Use slurm:// instead.",
    "open failed": "Check that the node is up, and that the jump host reaches its sshd.",
    "_exchange_identification": (
        "Its sshd, or the jump host's, is refusing connections: check that sshd's log."
    ),
}
_DEFAULT_FIX = "Check that the node is up, and that sshd listens on that port."

_login_throttle = LoginThrottle()


def open_ssh(text: str, name: str, options: Sequence[str], timeout: float) -> Target:
    """Return the host or the hostfile of the target `text`. `name` is its part after ssh://."""
    is_hostfile = name.startswith(_HOSTFILE_PREFIXES)
    logins = read_hostfile(name) if is_hostfile else [parse_login(name)]

    if not shutil.which("ssh"):
        raise TargetError(f"{text}: there is no ssh on PATH. Install OpenSSH's client.")

    if is_hostfile:
        return Hostfile(text, logins, options, timeout)
    return SshHost(text, logins[0], options, timeout)


def wrap_for_login_shell(script: str) -> str:
    """Return a command that has /bin/sh run a script, whether the login shell is sh, csh or fish.

    Inside single quotes, csh expands "!" and stops at a newline, and fish interprets backslashes.
    Outside them, all three treat a backslash alike. So newlines travel as printf's escapes, and the
    other characters are escaped outside the quotes.
    """
    one_line = escape_for_printf(script)
    quoted = re.sub(r"['\\!]", lambda match: f"'\\{match[0]}'", one_line)
    return f"""exec /bin/sh -c 'eval "$(printf %b "$1")"' sh '{quoted}'"""


class SshHost(RemoteNode):
    """One node that is reached over ssh."""

    scheduler = None
    hardware = ""

    def __init__(
        self, name: str, login: Login, options: Sequence[str], timeout: float = 0.0
    ) -> None:
        super().__init__(name, login.host, timeout=timeout)
        self.login = login
        self.ssh_port = login.port
        self._user_options = options

    def as_job_node(self) -> JobNode:
        return self

    def address(self) -> str:
        """Return the host's name after ~/.ssh/config is applied, which other machines may lack."""
        print_settings = self._build_ssh_command(first_options=["-G"])
        settings = run_command(print_settings, input="", timeout=MIN_START_TIMEOUT).stdout

        if hostname := re.search(r"^hostname (\S+)$", settings, re.MULTILINE):
            return hostname[1]
        return self.host

    def _build_shell_command(self) -> Command:
        return self._build_ssh_command(remote_command=[wrap_for_login_shell(SHELL_SCRIPT)])

    def _start_shell(self, command: Command) -> subprocess.Popen[bytes]:
        return _login_throttle.start_shell(command, self.start_timeout)

    def _build_ssh_command(
        self, *, first_options: Sequence[str] = (), remote_command: Sequence[str] = ()
    ) -> Command:
        options = [
            *first_options,
            *_FORCED_OPTIONS,
            *self.login.options,
            *self._user_options,
            *_DEFAULT_OPTIONS,
        ]
        # BatchMode does not reach the ssh of a ProxyJump. That one has no terminal, so an askpass
        # program is its only way left to prompt.
        env = {**os.environ, "SSH_ASKPASS_REQUIRE": "never"}
        return Command(["ssh", *options, "--", self.host, *remote_command], env)

    def _explain_unreachable(self, status: int | None, stderr: str) -> str:
        if self._user_options and (refusal := _REFUSED_OPTION.search(stderr)):
            raise UsageError(f"ssh refused an --engine-option: {refusal[0].strip()}")

        if status is None:
            return f"it hangs: ssh ran no command there within {self.start_timeout:g} s. {HANG_FIX}"
        if status == SSH_ERROR_STATUS:
            return _explain_connection_failure(stderr)

        cause = find_error_line(stderr) or f"exit status {status}"
        return (
            f"its login does not run commands ({cause}). "
            "Check the account's shell, and sshd's ForceCommand."
        )

    def _check_start(self, program: str, failure: CollectorNotStarted) -> None:
        if failure.status == SSH_ERROR_STATUS:
            raise TargetError(self._explain_unreachable(failure.status, failure.output))


class Hostfile(Cluster):
    """The nodes that an MPI hostfile lists, each of which is reached over ssh."""

    def __init__(
        self, name: str, logins: Sequence[Login], options: Sequence[str], timeout: float
    ) -> None:
        self.name = name
        self._hosts = [SshHost(f"ssh://{login}", login, options, timeout) for login in logins]

    @contextlib.contextmanager
    def members(self, progress: Progress = ignore_progress) -> Iterator[Sequence[BaseTarget]]:
        yield self._hosts


def _explain_connection_failure(stderr: str) -> str:
    if jump_host_error := _JUMP_HOST_ERROR.search(stderr):
        cause = jump_host_error[0].strip()
    else:
        cause = find_error_line(stderr)

    cause = cause.rstrip(".") or "ssh gave no reason"
    return f"it cannot be reached: {cause}. {_choose_fix(stderr)}"


def _choose_fix(stderr: str) -> str:
    for error, fix in _FIXES_BY_ERROR.items():
        if error in stderr:
            return fix
    return _DEFAULT_FIX
