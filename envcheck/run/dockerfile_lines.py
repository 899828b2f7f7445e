"""Adds the lines of --dockerfile to the history in an image's facts."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from envcheck.core.facts.history import DockerfileMatch, History, Layer, Setting
from envcheck.core.facts.target import Facts
from envcheck.core.findings import Finding, Outcome
from envcheck.dockerfile.matching import Pair, match_history
from envcheck.dockerfile.parser import Dockerfile
from envcheck.errors import TargetError
from envcheck.model.host_setups import change_every_setup
from envcheck.model.progress import Progress
from envcheck.run.collection import TargetRun

log = logging.getLogger(__name__)


def add_lines(run: TargetRun, dockerfile: Dockerfile) -> TargetRun:
    """Return the run, with a line for each layer and variable whose instruction is certain."""
    return _change_facts(run, partial(_add_lines_to, dockerfile=dockerfile))


def _add_lines_to(facts: Facts, dockerfile: Dockerfile) -> Facts:
    history = facts.history or History()
    matching = match_history(history.steps, dockerfile.stages)

    layers = []
    for number, layer in enumerate(history.layers, start=1):
        paths = [path for path, holder in history.files.items() if holder == number]
        layers.append(_locate_layer(layer, paths, matching.pairs.get(layer.step)))

    variables = {}
    for name, settings in history.variables.items():
        variables[name] = tuple(
            _locate_setting(setting, name, matching.pairs.get(setting.step)) for setting in settings
        )

    match = DockerfileMatch(
        path=dockerfile.path,
        has_history=any(history.steps),
        is_exact=matching.is_exact,
        lines=tuple(sorted(pair.recipe.line for pair in matching.pairs.values())),
    )
    history = replace(history, layers=tuple(layers), variables=variables, dockerfile=match)
    return replace(facts, history=history)


def needs_layers(run: TargetRun, findings: Sequence[Finding]) -> bool:
    """Return whether reading an engine's layers, which is slow, could give a finding its line."""
    facts = run.inspected.facts
    history = facts.history if facts else None
    if history is None or history.layers or not (history.dockerfile and history.dockerfile.lines):
        return False

    return any(finding.blocks() or finding.outcome is Outcome.WARN for finding in findings)


def add_layers(run: TargetRun, dockerfile: Dockerfile, progress: Progress) -> TargetRun:
    """Return the run with the layer and the line of each file. A failure costs only those."""
    facts = run.inspected.facts
    if not (run.target and facts and facts.history and facts.history.dockerfile):
        return run

    # These facts hold those of every set-up, so the layers are read once for all of them.
    try:
        traced = run.target.trace_layers(facts, progress)
    except TargetError as error:
        log.debug("%s: could not read its layers", run.inspected.name, exc_info=error)
        match = replace(facts.history.dockerfile, layer_error=str(error))
        return _change_facts(run, partial(_change_history, dockerfile=match))

    add = partial(_change_history, layers=traced.layers, files=traced.files, removed=traced.removed)
    return add_lines(_change_facts(run, add), dockerfile)


def _change_history(facts: Facts, **fields: Any) -> Facts:
    return replace(facts, history=replace(facts.history or History(), **fields))


def _locate_layer(layer: Layer, paths: Sequence[str], pair: Pair | None) -> Layer:
    is_certain = pair is not None and pair.recipe.can_bring(pair.step, paths)
    return replace(layer, line=pair.recipe.line if pair and is_certain else 0)


def _locate_setting(setting: Setting, name: str, pair: Pair | None) -> Setting:
    return replace(setting, line=pair.recipe.line if pair and pair.recipe.sets(name) else 0)


def _change_facts(run: TargetRun, change: Callable[[Facts], Facts]) -> TargetRun:
    if run.inspected.facts is None:
        return run

    facts = change_every_setup(run.inspected.facts, change)
    return replace(run, inspected=replace(run.inspected, facts=facts))
