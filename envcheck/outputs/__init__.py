"""The files that a command writes. `OutputSet.write` writes every one of them.

A file is replaced or removed only if it is empty or an earlier output of the same kind (`kinds`),
and the run does not read it. The outputs of one run change together, under a lock (`locks`), and
each is written whole (`files`).
"""

from __future__ import annotations

import contextlib
import logging
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from envcheck.errors import UsageError
from envcheck.outputs import files, locks
from envcheck.outputs.kinds import OutputKind, holds_only

__all__ = ["Output", "OutputKind", "OutputSet"]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Output:
    """One file to write."""

    option: str  # the option that names it, such as --json
    path: Path
    kind: OutputKind


@dataclass(frozen=True)
class OutputSet:
    """The outputs of one run."""

    outputs: Sequence[Output]
    # The words of the command line that may name a file that the run reads
    inputs: Sequence[str] = ()
    # The reports of a --report-dir that go elsewhere in this run. An earlier run's copies must not
    # stay beside the new reports.
    displaced: Sequence[Output] = ()
    _written: dict[Path, os.stat_result] = field(default_factory=dict, init=False)

    @property
    def kinds(self) -> list[OutputKind]:
        """The kinds that are asked for, each once."""
        return list(dict.fromkeys(output.kind for output in self.outputs))

    def check(self) -> None:
        """Raise UsageError if a path cannot or must not be written. Call it before slow work."""
        for output in self.outputs:
            with _explaining_failure(output):
                self._require_replaceable(output)

        self._require_distinct()

        for output in self.outputs:
            with _explaining_failure(output):
                files.check_writable(output.path)

    def remove_earlier(self) -> None:
        """Remove an earlier run's outputs, so that a run that ends early leaves no verdict."""
        with self._locked():
            self._remove_earlier()

    def remove_written(self) -> None:
        """Remove what this run wrote, unless another run has replaced it since."""
        if not self._written:
            return

        with self._locked():
            for path, written in self._written.items():
                with contextlib.suppress(OSError):
                    if os.path.samestat(path.stat(), written):
                        path.unlink()

    def write(self, contents: Mapping[OutputKind, bytes]) -> None:
        """Write the outputs of these kinds.

        If one fails, the others are still written, and then UsageError is raised.
        """
        problems = []
        with self._locked():
            # Another run may have finished meanwhile. None of its outputs may stay beside ours.
            if not self._written:
                self._remove_earlier()

            for output in self.outputs:
                if output.kind not in contents:
                    continue
                try:
                    self._write_one(output, contents[output.kind])
                except UsageError as error:
                    log.debug("Could not write %s", output.path, exc_info=error)
                    problems.append(str(error))

        if problems:
            raise UsageError("\n".join(problems))

    def _write_one(self, output: Output, data: bytes) -> None:
        with _explaining_failure(output):
            self._require_replaceable(output)  # something may have been put there during the run
            files.write(output.path, data)
            log.debug("Wrote %s to %s", output.kind.value, output.path)

            if files.is_regular(output.path):
                self._written[files.resolve(output.path)] = output.path.stat()

    def _locked(self) -> contextlib.AbstractContextManager[None]:
        directories = {
            files.resolve(output.path).parent
            for output in (*self.outputs, *self.displaced)
            if not files.is_stream(output.path)
        }
        return locks.lock_directories(directories)

    def _remove_earlier(self) -> None:
        for output in (*self.outputs, *self.displaced):
            if output.kind is OutputKind.BUNDLE:
                continue  # a bundle is not a verdict, and stays until it is replaced

            # A file that must stay is reported by `check` or `write`.
            with contextlib.suppress(UsageError, OSError):
                if files.is_regular(output.path):
                    self._require_replaceable(output)
                    files.resolve(output.path).unlink()

    def _require_replaceable(self, output: Output) -> None:
        path = output.path
        if path == Path("-"):
            raise UsageError(f"{output.option} does not take -. Name a file, or /dev/stdout.")
        if not files.is_regular(path):
            return

        if self._is_input(path):
            raise UsageError(
                f"{output.option} would replace {path}, which this run reads. Name another path."
            )

        if not holds_only(path, output.kind):
            raise UsageError(
                f"{output.option} would replace {path}, which is not {output.kind.value} "
                "that envcheck wrote. Name another path, or remove that file first."
            )

    def _is_input(self, path: Path) -> bool:
        for word in self.inputs:
            # What follows # or : picks a target in a file of saved facts, or a test in a file.
            for end in re.finditer("[#:]|$", word):
                name = os.path.expanduser(word[: end.start()])
                if os.path.isfile(name) and path.samefile(name):
                    return True
        return False

    def _require_distinct(self) -> None:
        option_by_path: dict[Path, str] = {}
        for output in self.outputs:
            path = files.resolve(output.path)
            if path == Path(os.devnull):
                continue

            for other_path, other_option in option_by_path.items():
                if path.is_relative_to(other_path) or other_path.is_relative_to(path):
                    shared_path = min(path, other_path)
                    raise UsageError(
                        f"{other_option} and {output.option} both need {shared_path}. "
                        "Give each its own file."
                    )

            option_by_path[path] = output.option


@contextlib.contextmanager
def _explaining_failure(output: Output) -> Iterator[None]:
    """Turn an OSError into a UsageError that names the output."""
    try:
        yield
    except OSError as error:
        fix = "Name a file in a writable directory that has free space."
        raise UsageError(f"{output.path} cannot be written: {error.strerror}. {fix}") from None
