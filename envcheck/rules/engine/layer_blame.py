"""Adds to a finding the image's layers and build steps that brought its files and variables."""

import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from packaging.utils import canonicalize_name

from envcheck.core.facts.history import History, Setting
from envcheck.core.facts.target import Facts
from envcheck.core.findings import Evidence, Finding, Location, Outcome, line
from envcheck.model.wording import format_list

MAX_LAYERS = 3
MAX_VARIABLES = 2
_SHORT_DIGEST_LENGTH = len("sha256:") + 12


class _Origin(NamedTuple):
    """The step of the build that brought some of a finding's files, or one of its variables."""

    evidence: Evidence
    line: int  # in the Dockerfile; 0 if it is not known
    deed: str  # such as "set PATH"


def blame_layers(findings: list[Finding], facts: Facts) -> list[Finding]:
    """Return the findings, with the layers and steps behind each that is not a pass or a skip."""
    if facts.history is None:
        return findings
    return [_blame(finding, facts, facts.history) for finding in findings]


def _blame(finding: Finding, facts: Facts, history: History) -> Finding:
    if finding.outcome in (Outcome.PASS, Outcome.SKIP):
        return finding

    named = [finding.subject, *finding.paths]
    files = [path for path in dict.fromkeys(named) if path in history.files]
    removed = [path for path in dict.fromkeys(named) if path in history.removed]
    if not files and not removed:
        files = _find_files_by_name(finding, facts, history)

    directories = [*finding.paths, *map(posixpath.dirname, files)]
    variables = list(dict.fromkeys([finding.subject, *finding.variables]))

    removing = _describe_layers("removed", removed, history.removed, history)
    adding = _describe_layers("added", files, history.files, history)
    layers = [*removing, *adding][:MAX_LAYERS]
    steps = list(_describe_steps(variables, directories, history))[:MAX_VARIABLES]
    origins = [*layers, *steps]

    details = [*finding.details, *(origin.evidence for origin in origins)]
    locations = []
    for origin in origins:
        if origin.line and history.dockerfile:
            location = Location(history.dockerfile.path, origin.line)
            details.append(line("line", f"{location} {origin.deed}"))
            locations.append(location)

    return replace(finding, details=tuple(details), locations=tuple(dict.fromkeys(locations)))


def _find_files_by_name(finding: Finding, facts: Facts, history: History) -> list[str]:
    """Return the only file of each library that a finding names, and each package's metadata."""
    files = []
    for name in (*finding.plain_subjects, *finding.packages):
        same_name = [path for path in history.files if path.endswith(f"/{name}")]
        distribution = facts.python and facts.python.distribution(canonicalize_name(name))

        if ".so" in name and len(same_name) == 1:
            files += same_name
        elif distribution and distribution.location in history.files:
            files.append(distribution.location)

    return list(dict.fromkeys(files))


def _describe_layers(
    verb: str, files: list[str], layer_by_path: dict[str, int], history: History
) -> Iterator[_Origin]:
    files_by_layer: dict[int, list[str]] = {}
    for path in files:
        files_by_layer.setdefault(layer_by_path[path], []).append(path)

    total = len(history.layers)
    for number, paths in files_by_layer.items():
        if not 0 < number <= total:  # saved facts may have been edited
            continue

        layer = history.layers[number - 1]
        digest = layer.digest[:_SHORT_DIGEST_LENGTH]

        deed = f"{verb} {format_list(paths, most=1)}"
        text = f"{number} of {total} ({digest}) {deed}"
        if layer.instruction:
            text += f": {layer.instruction}"
        yield _Origin(line("layer", text), layer.line, deed)


def _describe_steps(
    variables: list[str], directories: list[str], history: History
) -> Iterator[_Origin]:
    """Yield the origin of each of these variables that a step of the image's build set."""
    for name in variables:
        steps = history.variables.get(name)
        if steps:
            step = _find_step_to_blame(steps, directories)
            evidence = line("set by", f"step {step.step}: {step.instruction}")
            yield _Origin(evidence, step.line, f"set {name}")


def _find_step_to_blame(steps: Sequence[Setting], directories: list[str]) -> Setting:
    """Return the step that added one of these directories to a variable, or else the last one."""
    for directory in directories:
        for step in steps:
            if directory in step.folders:
                return step
    return steps[-1]
