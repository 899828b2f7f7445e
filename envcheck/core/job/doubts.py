"""Why a job may find at run time what the image lacks: a mount, or an earlier step of its own."""

from __future__ import annotations

import posixpath
import re

from envcheck.core.filesystem import absolute_path, is_within
from envcheck.core.job import programs
from envcheck.core.job.calls import Action, Call
from envcheck.core.job.expansion import is_known
from envcheck.core.job.mounts import Mounts

# Command lines, in which the program has only its file name
_INSTALLER = re.compile(
    r"(pip[\d.x]*|uv pip|conda|mamba|micromamba|poetry|pipenv|pixi|pdm|apt|apt-get|apk|dnf|yum"
    r"|microdnf|zypper) (\S+ ){0,4}(install|add|create|update|upgrade|sync)\b"
    r"|uv (sync|add|venv|tool)\b|dpkg -i|virtualenv "
    r"|python[\d.]* (\S+ ){0,3}(\S*setup\.py|\S*install\S*|pip|venv|ensurepip|uv)( |$)"
)
_FETCHER = re.compile(
    r"git (\S+ ){0,2}(clone|pull|checkout|submodule|lfs)\b|.*\bprotoc\b|(ba|z)?sh$|(ba)?sh -s"
    r"|(tar|unzip|rsync|scp|make|cmake|ninja|gcc|g\+\+|mpicc|aws|gsutil|gcloud|azcopy|rclone|s5cmd"
    r"|mount|gcsfuse|s3fs|dvc)( |$)|nvcc .*-o"
)
_FILE_WRITER = re.compile(
    r"cp|mv|ln|install|mkdir|touch|tee|chmod|chown|chgrp|setfacl|sed|dos2unix|curl|wget|find|xargs"
    r"|update-alternatives|fix-permissions"
)
_ACCOUNT_WRITER = re.compile(r"(user|group)(add|mod)|add(user|group)|fixuid")
_MAX_WORDS = 12  # of a command line, that say what it is


class Doubts:
    """Is told of each call in turn, and answers for the call that comes next."""

    def __init__(self, mounts: Mounts) -> None:
        self.mounts = mounts
        self.installer = ""  # the first command that installs packages
        self.changes_accounts = False
        self._fetcher = ""  # the first command that may bring any file
        self._application = ""  # the first program of the job's own, which may write any file
        self._written: dict[str, str] = {}  # the command that may change each path

    def copy(self) -> Doubts:
        """Return the doubts as they are now, whatever later calls add."""
        other = Doubts(self.mounts)
        vars(other).update(vars(self), _written=dict(self._written))
        return other

    def add(self, call: Call) -> None:
        name = posixpath.basename(call.argv[0])
        if call.action is Action.WRITE:
            self._add_written_paths(call, call.argv, "a redirection")
            self.changes_accounts |= call.argv == ["/etc/passwd"]
        if _ACCOUNT_WRITER.fullmatch(name):
            self.changes_accounts = True
        if call.action is not Action.RUN:
            return

        if is_installer(call.argv):
            self.installer = self.installer or name
        elif _FETCHER.match(_shorten(call.argv)):
            self._fetcher = self._fetcher or name
        elif _FILE_WRITER.fullmatch(name) and not _only_searches(call.argv):
            self._add_written_paths(call, call.argv[1:], name)
        elif programs.is_application(call.argv) and not call.frame.is_sourced:
            self._application = self._application or name

    def explain_new_files(self, call: Call) -> str:
        """Say why any program or module may be there by the time of a call."""
        command = self.installer or call.state.installer or self._fetcher
        return f"{command} runs first, and may bring it" if command else ""

    def explain_change(self, path: str) -> str:
        """Say why a file may have been made, or its mode or text changed, by an earlier step."""
        for written, command in self._written.items():
            if not is_known(written):
                is_touched = "/" not in written or written.endswith(posixpath.basename(path))
            else:
                is_touched = is_within(path, written) or is_within(written, path)

            if is_touched:
                return f"{command} runs first, and may change it"

        return ""

    def explain_permissions(self, path: str) -> str:
        """Say why a file may have another owner, mode or text at run time."""
        volume = self.mounts.find_volume(path)
        if volume:
            return f"{volume} is mounted at run time"
        if self.changes_accounts:
            return "the job changes the accounts first"
        return self.explain_change(path)

    def explain_absence(self, call: Call, path: str, *, is_elsewhere: bool = False) -> str:
        """Say why an absent file may be there by the time of a call.

        If the image has it elsewhere, only a declared volume counts as a mount.
        """
        reason = self.explain_new_files(call) or self.explain_change(path)
        if not reason and self._application:
            reason = f"{self._application} runs first, and may write it"
        if reason or (is_elsewhere and not self.mounts.find_volume(path)):
            return reason
        return self.mounts.explain(path)

    def explain_search(self, call: Call, *variables: str) -> str:
        """Say why a search of the directories in these variables may find more than it seems to."""
        state = call.state
        if state.unread_code:
            return f"{state.unread_code} may change {variables[0]}"

        for name in variables:
            value = state.variables.get(name, "")
            if name in state.guessed or not is_known(value):
                return f"{name} is only known at run time"

        return self.explain_new_files(call)

    def _add_written_paths(self, call: Call, words: list[str], command: str) -> None:
        for word in words:
            if word.startswith("-"):
                continue
            if is_known(word):
                before_wildcard = re.split(r"[^/]*[*?\[]", word)[0]
                word = posixpath.normpath(absolute_path(before_wildcard, call.state.workdir))
            elif command in ("mkdir", "a redirection", "sed", "tee", "touch") and "/" not in word:
                continue  # a variable that these are given names a log or a cache
            self._written.setdefault(word, command)


def is_installer(argv: list[str]) -> bool:
    """Return whether a command installs packages."""
    return _INSTALLER.match(_shorten(argv)) is not None


def _shorten(argv: list[str]) -> str:
    return " ".join([posixpath.basename(argv[0]), *argv[1:_MAX_WORDS]])


def _only_searches(argv: list[str]) -> bool:
    name = posixpath.basename(argv[0])
    if name == "sed":
        return not any(word.startswith(("-i", "--in-place")) for word in argv)
    return name == "find" and "-exec" not in argv
