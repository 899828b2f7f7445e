"""Traces the files and variables that the facts name to the steps of the image's build."""

from __future__ import annotations

import contextlib
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from envcheck.core.facts.history import History, Layer, Setting
from envcheck.core.facts.target import Facts
from envcheck.core.filesystem import DIRECTORY, FILE
from envcheck.core.plan import Plan
from envcheck.core.records import encode
from envcheck.core.redaction import Redactor
from envcheck.core.redaction.names import HIDDEN
from envcheck.core.variables import without_secrets
from envcheck.targets.archive.tar import TarFileSystem
from envcheck.targets.container.instructions import normalised, settings, shortened, shown

_METADATA = ("METADATA", "PKG-INFO")


class Recipe(NamedTuple):
    """How an image was built."""

    steps: Sequence[str]  # as the builder recorded them, oldest first
    env: Mapping[str, str]
    layers: Sequence[str] = ()  # their digests
    making: Sequence[int] = ()  # the steps that made a layer


def trace(facts: Facts, plan: Plan, recipe: Recipe, files: TarFileSystem | None = None) -> History:
    steps = [normalised(step) for step in recipe.steps]
    redactor = Redactor(recipe.env)
    # Squashing and appending tools leave histories that do not add up. No instruction is better than a wrong one.
    adds_up = len(recipe.making) == len(recipe.layers)
    told = [shown(steps[step], redactor) for step in recipe.making] if adds_up else None
    layers = tuple(
        Layer(digest, told[number] if told else "") for number, digest in enumerate(recipe.layers)
    )
    overridden = {*plan.env, *(facts.activation.changed if facts.activation else ())}
    own = {
        name: value
        for name, value in facts.env.items()
        if name in recipe.env and name not in overridden
    }
    assigned = [settings(step) for step in steps]
    variables = {
        name: tuple(_settings(name, value, recipe.env[name], assigned))
        for name, value in own.items()
    }
    history = History(
        layers, _files(facts, files) if files else {}, {k: v for k, v in variables.items() if v}
    )
    return without_secrets(history, recipe.env)


def _files(facts: Facts, tree: TarFileSystem) -> dict[str, int]:
    found = {path: _layer_of(tree, path) for path in sorted(set(_paths(encode(facts))))}
    return {path: layer for path, layer in found.items() if layer}


def _paths(value: object) -> Iterator[str]:
    if isinstance(value, str) and value.startswith("/"):
        yield value
    elif isinstance(value, (list, dict)):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _paths(item)


def _layer_of(tree: TarFileSystem, path: str) -> int | None:
    """A link counts by itself only if it came after its file, or leads nowhere. Folders belong to many layers."""
    folder, real = tree.real(posixpath.dirname(path)), tree.real(path)
    own = tree.index.get(posixpath.join(folder, posixpath.basename(path))) if folder else None
    file = tree.index.get(real) if real else own
    if real and file and file.kind == DIRECTORY:
        inside = (tree.index.get(f"{real}/{name}") for name in _METADATA)
        file = own = next((entry for entry in inside if entry and entry.kind == FILE), None)
    return max(own.layer, file.layer) + 1 if own and file else None


def _settings(
    name: str, kept: str, value: str, assigned: list[dict[str, str]]
) -> Iterator[Setting]:
    """The last ENV of a variable, after those that brought each folder of a search path."""
    written = [(number + 1, each[name]) for number, each in enumerate(assigned) if name in each]
    if not written or not (f"{value} ".startswith(written[-1][1] + " ") or "$" in written[-1][1]):
        return  # it was set in a way that leaves no history
    brought: dict[int, list[str]] = {}
    for folder in filter(None, kept.split(":")) if ":" in kept and HIDDEN not in kept else ():
        with contextlib.suppress(ValueError):
            brought.setdefault(min(_holding(name, folder, written)), []).append(folder)
    for step, text in written[:-1]:
        if step in brought:
            yield Setting(step, _assignment(name, text), tuple(brought[step]))
    step, text = written[-1]
    instruction = (
        shortened(f"ENV {name}={kept}")
        if text == value or HIDDEN in kept
        else _assignment(name, text)
    )
    yield Setting(step, instruction, tuple(brought.get(step, ())))


def _holding(name: str, folder: str, written: list[tuple[int, str]]) -> Iterator[int]:
    """The steps since which the variable has had the folder. Buildah records a value before it is expanded."""
    for step, text in reversed(written):
        if folder in text.split(":"):
            yield step
        elif f"${name}" not in text.replace("${", "$"):
            return


def _assignment(name: str, text: str) -> str:
    return shortened(f"ENV {name}={shown(text, Redactor())}")
