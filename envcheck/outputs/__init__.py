"""The files that a command writes. `OutputSet.write` writes every one of them.

A file is replaced or removed only if it is empty or an earlier output of the same kind (`kinds`), and the run does
not read it. The outputs of one run change together, under a lock (`locks`), and each is written whole (`files`).
"""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from envcheck.errors import UsageError
from envcheck.outputs import files, locks
from envcheck.outputs.kinds import OutputKind, holds_only

__all__ = ["Output", "OutputKind", "OutputSet"]


@dataclass(frozen=True)
class Output:
    option: str  # the option that names it, such as --json
    path: Path
    kind: OutputKind


@dataclass(frozen=True)
class OutputSet:
    """The outputs of one run."""

    outputs: Sequence[Output]
    inputs: Sequence[
        str
    ] = ()  # the words of the command line that may name a file that the run reads
    # The reports of a --report-dir that go elsewhere in this run. An earlier run's must not stay beside the new ones.
    displaced: Sequence[Output] = ()
    _written: dict[Path, os.stat_result] = field(default_factory=dict, init=False)

    @property
    def kinds(self) -> list[OutputKind]:
        return list(dict.fromkeys(output.kind for output in self.outputs))

    def check(self) -> None:
        """Raise UsageError for a path that cannot or must not be written, before the long work starts."""
        for output in self.outputs:
            with _explaining_failure(output):
                self._require_replaceable(output)

        self._require_distinct()
        for output in self.outputs:
            with _explaining_failure(output):
                files.check_writable(output.path)

    def remove_earlier(self) -> None:
        """Remove what an earlier run wrote to these paths, so that a run that ends early leaves no verdict."""
        with self._locked():
            self._remove_earlier()

    def remove_written(self) -> None:
        """Take back what this run wrote, unless another has replaced it since."""
        if not self._written:
            return

        with self._locked():
            for path, written in self._written.items():
                with contextlib.suppress(OSError):
                    if os.path.samestat(path.stat(), written):
                        path.unlink()

    def write(self, contents: Mapping[OutputKind, bytes]) -> None:
        """Write the outputs of these kinds. If one fails, the others are still written, and UsageError is raised."""
        problems = []
        with self._locked():
            # Another run may have finished meanwhile. None of its outputs may stay beside ours.
            if not self._written:
                self._remove_earlier()
            for output in self.outputs:
                try:
                    self._write_one(output, contents)
                except UsageError as error:
                    problems.append(str(error))

        if problems:
            raise UsageError("\n".join(problems))

    def _write_one(self, output: Output, contents: Mapping[OutputKind, bytes]) -> None:
        if output.kind not in contents:
            return

        with _explaining_failure(output):
            self._require_replaceable(output)  # something may have been put there during the run
            files.write(output.path, contents[output.kind])
            if files.is_regular(output.path):
                self._written[files.resolve(output.path)] = output.path.stat()

    def _locked(self) -> contextlib.AbstractContextManager[None]:
        paths = [output.path for output in (*self.outputs, *self.displaced)]
        return locks.locked(
            {files.resolve(path).parent for path in paths if not files.is_stream(path)}
        )

    def _remove_earlier(self) -> None:
        for output in (*self.outputs, *self.displaced):
            # What must stay is reported by `check` or `write`. A bundle is no verdict, and stays until it is replaced.
            with contextlib.suppress(UsageError, OSError):
                if output.kind is not OutputKind.BUNDLE and files.is_regular(output.path):
                    self._require_replaceable(output)
                    files.resolve(output.path).unlink()

    def _require_replaceable(self, output: Output) -> None:
        path = output.path
        if not files.is_regular(path):
            return

        if self._is_input(path):
            raise UsageError(
                f"{output.option} would replace {path}, which this run reads. Name another path."
            )
        if not holds_only(path, output.kind):
            raise UsageError(
                f"{output.option} would replace {path}, which is not {output.kind.value} that envcheck wrote. "
                "Name another path, or remove that file first."
            )

    def _is_input(self, path: Path) -> bool:
        for word in self.inputs:
            # What follows # or : picks one of the targets in a file of saved facts, or one of its tests.
            for end in re.finditer("[#:]|$", word):
                name = os.path.expanduser(word[: end.start()])
                if os.path.isfile(name) and path.samefile(name):
                    return True
        return False

    def _require_distinct(self) -> None:
        options: dict[Path, str] = {}
        for output in self.outputs:
            path = files.resolve(output.path)
            if path == Path(os.devnull):
                continue

            for other, option in options.items():
                if path.is_relative_to(other) or other.is_relative_to(path):
                    shared = min(path, other)
                    raise UsageError(
                        f"{option} and {output.option} both need {shared}. Give each its own file."
                    )
            options[path] = output.option


@contextlib.contextmanager
def _explaining_failure(output: Output) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        fix = "Name a file in a writable directory that has room."
        raise UsageError(f"{output.path} cannot be written: {error.strerror}. {fix}") from None
