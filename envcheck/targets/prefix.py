"""A target that is reached by putting something before a command: `docker run`, `bwrap`, or nothing.

The collector runs on the target's own Python. If none starts, it runs here, over the target's files.
A new kind of target says how to run a command there (`_command`) and how to get at the files (`_files`).
"""

from __future__ import annotations

import contextlib
import re
import subprocess
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from envcheck.core.agent import Output, Request
from envcheck.core.collect import collect
from envcheck.core.collect.activation import as_job
from envcheck.core.facts import Facts
from envcheck.core.plan import Launch, Plan
from envcheck.core.records import decode
from envcheck.core.tree import Tree
from envcheck.errors import TargetError
from envcheck.targets.base import Target, silent
from envcheck.targets.transport import Command, NotStarted, Progress, ask, python_arguments, running

STARTUP = 60.0  # seconds that a target may take to start a command
MAX_INTERPRETERS = 6
_WITHOUT_A_SHELL = ("python", "/usr/bin/python3", "/usr/local/bin/python3", "/opt/conda/bin/python3")
# One start lists every interpreter. It needs nothing but the shell's own commands.
_LIST_PYTHONS = """
IFS=:
for folder in $PATH /usr/local/bin /usr/bin /opt/*/bin /opt/*/envs/*/bin /*conda*/bin /*venv/bin \\
    /*/.venv/bin "$HOME"/*conda*/bin "$HOME"/miniforge3/bin "$HOME"/.pyenv/versions/*/bin; do
  for file in "$folder"/python3 "$folder"/python "$folder"/python3.[1-9][0-9] "$folder"/python3.[7-9]; do
    if [ -x "$file" ]; then
      for seen; do [ "$file" -ef "$seen" ] && continue 2; done
      set -- "$@" "$file"; echo "python=$file"
    fi
  done
done
echo listed
"""
_ABSENT = re.compile(r"executable file .*not found|(stat|execvp) .*no such file", re.IGNORECASE)


class CannotRun(Exception):
    """Why the collector cannot run in the target."""


class NoPython(CannotRun):
    """Other programs may still run there."""


class PrefixTarget(Target):
    def __init__(self, name: str, launch: Launch) -> None:
        self.name = name
        self._launch = launch
        self._python: tuple[str, bool] | None = None  # the one that started, and whether without LD_*

    @abstractmethod
    def _command(
        self, argv: Sequence[str], blank: Sequence[str] = (), env: Mapping[str, str] | None = None
    ) -> contextlib.AbstractContextManager[Command]:
        """`argv` in the target, with the variables `blank` empty and `env` set. May raise CannotRun."""

    @abstractmethod
    def _files(self, progress: Progress) -> contextlib.AbstractContextManager[tuple[Tree, Launch]]:
        """The target's files, to be read from here."""

    @abstractmethod
    def _check_start(self, program: str, failure: NotStarted) -> None:
        """Raise CannotRun or TargetError if it was the prefix that failed, and not `program`."""

    def _gather(self, plan: Plan, progress: Progress) -> Facts:
        try:
            return decode(Facts, self._ask(Request(self._launch, plan), progress))
        except CannotRun as reason:
            return replace(self._read(plan, progress), tier_limit=str(reason) if plan.executes else "")

    def _read(self, plan: Plan, progress: Progress) -> Facts:
        with self._files(progress) as (tree, launch):
            return collect(tree, launch, replace(plan, tier="static"), progress)

    def _run(self, argv: list[str], plan: Plan, input: str) -> subprocess.CompletedProcess[str]:
        try:
            try:
                output = decode(Output, self._ask(Request(self._launch, plan, tuple(argv), input), silent))
            except NoPython:
                output = self._run_bare(argv, plan, input)
        except CannotRun as reason:
            raise TargetError(f"nothing can be run there: {reason}") from None
        if output.status is None:
            raise subprocess.TimeoutExpired(argv, plan.timeout, output.stdout, output.stderr)
        return subprocess.CompletedProcess(argv, output.status, output.stdout, output.stderr)

    def _run_bare(self, argv: list[str], plan: Plan, input: str) -> Output:
        """Run a command with no agent at the far end."""
        if self._launch.entrypoint and self._launch.kind != "container":
            with self._files(silent) as (tree, launch):
                argv, _ = as_job(tree, launch, plan, argv)
        with self._command(argv, env=plan.env) as command:
            return output_of(command, input, plan.timeout)

    def _ask(self, request: Request, progress: Progress) -> Any:
        failures: dict[str, str] = {}
        for python, clean in self._attempts(request.plan, failures):
            blank = self._loader_variables() if clean else []
            try:
                with self._command([python, *python_arguments()], blank) as command:
                    answer = ask(command, request, progress)
            except NotStarted as failure:
                self._check_start(python, failure)
                if not _ABSENT.search(failure.output):
                    failures.setdefault(python, str(failure))
            else:
                self._python = python, clean
                return answer
        tried = "; ".join(f"{python}: {reason}" for python, reason in failures.items())
        raise NoPython(f"no Python 3.7 or later starts there ({tried})" if tried else "it has no Python")

    def _attempts(self, plan: Plan, failures: dict[str, str]) -> Iterator[tuple[str, bool]]:
        """Each interpreter without LD_*, which may be broken, then with them, for its libpython."""
        if self._python is not None:
            yield self._python
        for python in self._interpreters(plan):
            yield python, True
            if python in failures and self._loader_variables():
                yield python, False

    def _interpreters(self, plan: Plan) -> Iterator[str]:
        first = [*filter(None, [plan.python]), "python3"]
        yield from first
        with self._command(["/bin/sh", "-c", _LIST_PYTHONS], self._loader_variables()) as command:
            lines = output_of(command, "", STARTUP).stdout.splitlines()
        listed = [line.removeprefix("python=") for line in lines if line.startswith("python=")]
        others = listed if "listed" in lines else _WITHOUT_A_SHELL
        yield from [python for python in others if python not in first][:MAX_INTERPRETERS]

    def _loader_variables(self) -> list[str]:
        return [name for name, value in self._launch.env.items() if name.startswith("LD_") and value]


def output_of(command: Command, input: str, timeout: float) -> Output:
    """Run a command to its end or its deadline."""
    with running(command) as process:
        try:
            streams = process.communicate(input.encode("utf-8", "surrogateescape"), timeout)
        except subprocess.TimeoutExpired as expired:
            process.kill()
            status, streams = None, (expired.stdout or b"", expired.stderr or b"")
        else:
            status = process.returncode
    return Output(status, *(data.decode("utf-8", "replace") for data in streams))
