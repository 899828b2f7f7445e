"""A target that is reached by putting something before a command: `docker run`, `bwrap`, or nothing.

The collector runs on the target's own Python. If none starts, it runs here, over the target's files, and the facts
say whether that is to be expected.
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

from envcheck.core.agent import NeedsPrivileges, Output, Request
from envcheck.core.collect import collect
from envcheck.core.facts.target import Facts, Fallback
from envcheck.core.filesystem import FileSystem
from envcheck.core.job.activation import as_job
from envcheck.core.plan import Launch, Plan
from envcheck.core.records import decode
from envcheck.core.redaction import Redactor
from envcheck.errors import TargetError
from envcheck.model.progress import Progress
from envcheck.targets.base import BaseTarget, silent
from envcheck.targets.transport.collector import Command, NotStarted, ask, python_arguments, running
from envcheck.targets.transport.job_python import start_bare_python, start_job_python

STARTUP = 60.0  # seconds that a target may take to start a command
MAX_INTERPRETERS = 6
_WITHOUT_A_SHELL = (
    "python",
    "/usr/bin/python3",
    "/usr/local/bin/python3",
    "/opt/conda/bin/python3",
)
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
_TOO_OLD = re.compile(r"^Python \d\.\d+ is too old|^Unknown option: -I", re.MULTILINE)
OTHER_CPU = re.compile(r"exec format error|image targets '\w+', cannot run on", re.IGNORECASE)


class CannotRun(Exception):
    """Why the collector cannot run in the target."""

    def __init__(self, reason: str, fallback: Fallback = Fallback.EXPECTED) -> None:
        super().__init__(reason)
        self.fallback = fallback


class NoPython(CannotRun):
    """Other programs may still run there."""


class TryAgain(Exception):
    """The prefix failed, and the target has changed it for one that may work."""


class PrefixTarget(BaseTarget):
    def __init__(self, name: str, launch: Launch) -> None:
        self.name = name
        self._launch = launch
        self._python: tuple[str, bool] | None = (
            None  # the one that started, and whether without LD_*
        )
        self._has_python_died = False  # while one was looked for

    @abstractmethod
    def _command(
        self, argv: Sequence[str], blank: Sequence[str] = (), env: Mapping[str, str] | None = None
    ) -> contextlib.AbstractContextManager[Command]:
        """`argv` in the target, with the variables `blank` empty and `env` set. May raise CannotRun."""

    @abstractmethod
    def _files(
        self, progress: Progress
    ) -> contextlib.AbstractContextManager[tuple[FileSystem, Launch]]:
        """The target's files, to be read from here."""

    @abstractmethod
    def _check_start(self, program: str, failure: NotStarted) -> None:
        """Raise CannotRun, TryAgain or TargetError if it was the prefix that failed, and not `program`."""

    def _gather(self, plan: Plan, progress: Progress) -> Facts:
        try:
            facts = decode(Facts, self._ask(Request(self._launch, plan), progress))
        except CannotRun as reason:
            facts = self._read_after(reason, plan, progress)
            if plan.executes:
                return replace(facts, tier_limit=str(reason), fallback=reason.fallback)

        # A crash that was seen is followed up, even at tier static. On a node, only the agent has the job's variables.
        if self._has_python_died and not plan.executes and self._launch.kind != "node":
            return start_bare_python(
                facts, self._launch, plan, lambda argv: self._run_without_agent(argv, plan, "")
            )
        return facts

    def _read_after(self, reason: CannotRun, plan: Plan, progress: Progress) -> Facts:
        """Read the files. If the collector found no Python to run on, also see whether the job's starts."""
        if not (isinstance(reason, NoPython) and plan.executes):
            return self._read(plan, progress)

        with self._files(progress) as (tree, launch):
            facts = collect(tree, launch, replace(plan, tier="static"), progress)
            return start_job_python(
                facts, tree, launch, plan, lambda argv: self._run_without_agent(argv, plan, "")
            )

    def _read(self, plan: Plan, progress: Progress) -> Facts:
        with self._files(progress) as (tree, launch):
            return collect(tree, launch, replace(plan, tier="static"), progress)

    def _run(self, argv: list[str], plan: Plan, input: str) -> subprocess.CompletedProcess[str]:
        try:
            try:
                output = decode(
                    Output, self._ask(Request(self._launch, plan, tuple(argv), input), silent)
                )
            except NoPython:
                output = self._run_bare(argv, plan, input)
        except CannotRun as reason:
            raise TargetError(f"nothing can be run there: {reason}") from None

        self.secrets = output.secrets or Redactor(self._launch.env).secrets
        if output.status is None:
            raise subprocess.TimeoutExpired(argv, plan.timeout, output.stdout, output.stderr)
        return subprocess.CompletedProcess(argv, output.status, output.stdout, output.stderr)

    def _run_bare(self, argv: list[str], plan: Plan, input: str) -> Output:
        """Run a command with no agent at the far end."""
        if self._launch.entrypoint and self._launch.kind != "container":
            with self._files(silent) as (tree, launch):
                argv, _ = as_job(tree, launch, plan, argv)
        return self._run_without_agent(argv, plan, input)

    def _run_without_agent(self, argv: Sequence[str], plan: Plan, input: str) -> Output:
        if (
            self._launch.user or self._launch.entrypoint
        ):  # only the agent can tell that they need no setuid program
            self._launch = replace(self._launch, no_new_privileges=False)
        with self._command(argv, env=plan.env) as command:
            return output_of(command, input, plan.timeout)

    def _ask(self, request: Request, progress: Progress) -> Any:
        failures: dict[str, NotStarted] = {}
        for python, clean in self._attempts(request.plan, failures):
            try:
                answer = self._ask_python(python, clean, request, progress)
            except NotStarted as failure:
                if not _ABSENT.search(failure.output):
                    failures.setdefault(python, failure)
                    self._has_python_died = self._has_python_died or _is_a_death(failure)
            else:
                self._python = python, clean
                return answer
        raise self._explain(failures)

    def _ask_python(self, python: str, clean: bool, request: Request, progress: Progress) -> Any:
        """Raises NotStarted if it was the interpreter that failed."""
        blank = self._loader_variables() if clean else []
        while True:
            try:
                with self._command([python, *python_arguments()], blank) as command:
                    return ask(command, replace(request, launch=self._launch), progress)
            except NeedsPrivileges:
                self._launch = replace(self._launch, no_new_privileges=False)
            except NotStarted as failure:
                with contextlib.suppress(TryAgain):
                    self._check_start(python, failure)
                    raise

    def _explain(self, failures: Mapping[str, NotStarted]) -> CannotRun:
        """Return why none of the interpreters ran the collector."""
        if not failures:
            return NoPython("it has no Python")

        if (
            all(OTHER_CPU.search(failure.output) for failure in failures.values())
            and not self._shell_starts()
        ):
            return CannotRun("its programs are built for another CPU")

        are_all_old = all(_TOO_OLD.search(failure.output) for failure in failures.values())
        tried = "; ".join(f"{python}: {failure}" for python, failure in failures.items())
        return NoPython(
            f"no Python 3.7 or later starts there ({tried})",
            Fallback.EXPECTED if are_all_old else Fallback.COLLECTOR,
        )

    def _shell_starts(self) -> bool:
        with self._command(["/bin/sh", "-c", ":"], self._loader_variables()) as command:
            return output_of(command, "", STARTUP).status == 0

    def _attempts(
        self, plan: Plan, failures: Mapping[str, NotStarted]
    ) -> Iterator[tuple[str, bool]]:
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
        return [
            name for name, value in self._launch.env.items() if name.startswith("LD_") and value
        ]


def _is_a_death(failure: NotStarted) -> bool:
    return not _TOO_OLD.search(failure.output) and not OTHER_CPU.search(failure.output)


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

    stdout, stderr = (data.decode("utf-8", "replace") for data in streams)
    return Output(status, stdout, stderr)
