"""Adds to a failure or a warning the image's layers and instructions that brought its files and variables."""

import posixpath
from collections.abc import Iterator
from dataclasses import replace

from packaging.utils import canonicalize_name

from envcheck.core.facts.history import History
from envcheck.core.facts.target import Facts
from envcheck.core.findings import Evidence, Finding, Outcome, line
from envcheck.model.wording import listed

MAX_LAYERS = 3
MAX_VARIABLES = 2
_SHORT_DIGEST = len("sha256:") + 12


def blame_layers(findings: list[Finding], facts: Facts) -> list[Finding]:
    """Return the findings, with evidence of the layers and the steps behind those that are not well."""
    if facts.history is None:
        return findings
    return [_blame(finding, facts, facts.history) for finding in findings]


def _blame(finding: Finding, facts: Facts, history: History) -> Finding:
    if finding.outcome in (Outcome.PASS, Outcome.SKIP):
        return finding

    named = [finding.subject, *finding.paths]
    files = [path for path in dict.fromkeys(named) if path in history.files]
    if not files:
        files = _find_files_by_name(finding, facts, history)

    directories = [*finding.paths, *map(posixpath.dirname, files)]
    variables = list(dict.fromkeys([finding.subject, *finding.variables]))

    layers = list(_describe_layers(files, history))[:MAX_LAYERS]
    steps = list(_describe_steps(variables, directories, history))[:MAX_VARIABLES]
    return replace(finding, details=(*finding.details, *layers, *steps))


def _find_files_by_name(finding: Finding, facts: Facts, history: History) -> list[str]:
    """Return the only file of each library that a finding is about, and the metadata of each distribution."""
    files = []
    for name in (*finding.plain_subjects, *finding.packages):
        namesakes = [path for path in history.files if path.endswith(f"/{name}")]
        distribution = facts.python and facts.python.distribution(canonicalize_name(name))

        if ".so" in name and len(namesakes) == 1:
            files += namesakes
        elif distribution and distribution.location in history.files:
            files.append(distribution.location)

    return list(dict.fromkeys(files))


def _describe_layers(files: list[str], history: History) -> Iterator[Evidence]:
    files_by_layer: dict[int, list[str]] = {}
    for path in files:
        files_by_layer.setdefault(history.files[path], []).append(path)

    total = len(history.layers)
    for number, paths in files_by_layer.items():
        if not 0 < number <= total:  # saved facts may have been edited
            continue

        layer = history.layers[number - 1]
        text = f"{number} of {total} ({layer.digest[:_SHORT_DIGEST]}) brought {listed(paths, 1)}"
        if layer.instruction:
            text += f": {layer.instruction}"
        yield line("layer", text)


def _describe_steps(
    variables: list[str], directories: list[str], history: History
) -> Iterator[Evidence]:
    """Yield for each variable the step that added one of these directories to it, or else the last that set it."""
    for name in variables:
        steps = history.variables.get(name)
        if not steps:
            continue

        adding = (step for directory in directories for step in steps if directory in step.folders)
        step = next(adding, steps[-1])
        yield line("set by", f"step {step.step}: {step.instruction}")
