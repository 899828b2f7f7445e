"""Traces the files and variables that the facts name to the steps of the image's build."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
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
from envcheck.targets.archive.tar_index import Entry
from envcheck.targets.container.instructions import (
    BUILDKIT_MARK,
    normalise_instruction,
    parse_env,
    redact_instruction,
    shorten,
)

_PACKAGE_METADATA_FILES = ("METADATA", "PKG-INFO")
_FILE_INSTRUCTIONS = ("ADD ", "COPY ", "RUN ")


class BuildRecord(NamedTuple):
    """How an image was built."""

    steps: Sequence[str]  # as the builder recorded them, oldest first
    env: Mapping[str, str]
    layers: Sequence[str] = ()  # their digests
    layer_steps: Sequence[int] = ()  # the indexes of the steps that made a layer


class _Assignment(NamedTuple):
    """The value that one ENV instruction gives to a variable."""

    step: int  # from 1
    text: str  # as the builder recorded it


def trace_history(
    facts: Facts, plan: Plan, recipe: BuildRecord, files: TarFileSystem | None = None
) -> History:
    """Return which step of the build set each variable and, given `files`, brought each file."""
    instructions = [normalise_instruction(step) for step in recipe.steps]
    variables = _trace_variables(facts, plan, recipe, instructions)

    history = History(variables=without_secrets(variables, recipe.env), steps=tuple(recipe.steps))
    return with_layers(history, facts, recipe, files)


def with_layers(
    history: History, facts: Facts, recipe: BuildRecord, files: TarFileSystem | None
) -> History:
    """Return the history with the image's layers, and the layer of each file in the facts."""
    added, removed = _trace_files(facts, files) if files else ({}, {})
    return replace(
        history,
        layers=without_secrets(tuple(_describe_layers(recipe)), recipe.env),
        files=without_secrets(added, recipe.env),
        removed=without_secrets(removed, recipe.env),
    )


def _describe_layers(recipe: BuildRecord) -> Iterator[Layer]:
    # Tools that squash or append layers leave histories that do not add up. It is better to show no
    # instruction than a wrong one.
    if len(recipe.layer_steps) != len(recipe.layers):
        yield from map(Layer, recipe.layers)
        return

    redactor = Redactor(recipe.env)
    start = 0  # the index of the first step since the layer before
    for digest, index in zip(recipe.layers, recipe.layer_steps, strict=True):
        *earlier, instruction = map(normalise_instruction, recipe.steps[start : index + 1])
        start = index + 1

        # Without --layers, Buildah puts the files of a whole stage in the layer of its last step.
        is_merged = any(text.startswith(_FILE_INSTRUCTIONS) for text in earlier)
        if is_merged and not recipe.steps[index].endswith(BUILDKIT_MARK):
            yield Layer(digest)
        else:
            yield Layer(digest, redact_instruction(instruction, redactor), step=index + 1)


def _trace_files(facts: Facts, tree: TarFileSystem) -> tuple[dict[str, int], dict[str, int]]:
    """Return the layers, counted from 1, that added and that removed the files in the facts."""
    paths = set(_find_paths(encode(facts)))
    added = {}
    removed = {}
    for path in sorted(paths):
        if layer := _find_layer(tree, path):
            added[path] = layer
        elif layer := _find_removing_layer(tree, path):
            removed[path] = layer

    return added, removed


def _find_paths(value: object) -> Iterator[str]:
    """Yield every absolute path in a JSON value."""
    if isinstance(value, str):
        if value.startswith("/"):
            yield value
    elif isinstance(value, list):
        for item in value:
            yield from _find_paths(item)
    elif isinstance(value, dict):
        yield from _find_paths([*value, *value.values()])


def _find_layer(tree: TarFileSystem, path: str) -> int | None:
    """Return the layer, counted from 1, that brought a path.

    A link's own layer counts only if the link came after its file, or leads nowhere. A directory
    belongs to many layers, so it has one only if it holds a package's metadata.
    """
    real_parent = tree.realpath(posixpath.dirname(path))
    real_path = tree.realpath(path)

    name_entry = None
    if real_parent:
        name_entry = tree.index.get(posixpath.join(real_parent, posixpath.basename(path)))

    file_entry = name_entry
    if real_path:
        file_entry = tree.index.get(real_path)
        if file_entry and file_entry.kind == DIRECTORY:
            file_entry = name_entry = _find_package_metadata(tree, real_path)

    if name_entry is None or file_entry is None:
        return None
    return max(name_entry.layer, file_entry.layer) + 1


def _find_removing_layer(tree: TarFileSystem, path: str) -> int | None:
    """Return the layer, counted from 1, that removed a path for good."""
    if tree.realpath(path):
        return None

    directory, name = posixpath.split(path)
    real_path = posixpath.join(tree.realpath(directory) or directory, name)
    return max((layer + 1 for layer in tree.index.find_removals(real_path)), default=None)


def _find_package_metadata(tree: TarFileSystem, directory: str) -> Entry | None:
    for name in _PACKAGE_METADATA_FILES:
        entry = tree.index.get(f"{directory}/{name}")
        if entry and entry.kind == FILE:
            return entry
    return None


def _trace_variables(
    facts: Facts, plan: Plan, recipe: BuildRecord, instructions: list[str]
) -> dict[str, tuple[Setting, ...]]:
    """Return the ENV instructions behind each variable whose value the job gets from the image."""
    overridden = set(plan.env)
    if facts.activation:
        overridden.update(facts.activation.changed)

    assignments_by_name: dict[str, list[_Assignment]] = {}
    for step, instruction in enumerate(instructions, start=1):
        for name, text in parse_env(instruction).items():
            assignments_by_name.setdefault(name, []).append(_Assignment(step, text))

    variables = {}
    for name, redacted_value in facts.env.items():
        if name not in recipe.env or name in overridden:
            continue

        # A variable can also be set in a way that leaves no history.
        assignments = assignments_by_name.get(name)
        if assignments and _is_source_of_value(assignments[-1], recipe.env[name]):
            variables[name] = _list_settings(name, recipe.env[name], redacted_value, assignments)

    return variables


def _is_source_of_value(assignment: _Assignment, value: str) -> bool:
    """Return whether an assignment can have given a variable this value."""
    is_unexpanded = "$" in assignment.text
    return is_unexpanded or f"{value} ".startswith(assignment.text + " ")


def _list_settings(
    name: str, value: str, redacted_value: str, assignments: list[_Assignment]
) -> tuple[Setting, ...]:
    """Return the last ENV of a variable, after those that added a directory to its search path."""
    directories_by_step = _group_directories_by_step(name, redacted_value, assignments)
    *earlier, last = assignments

    settings = []
    for assignment in earlier:
        if directories := directories_by_step.get(assignment.step):
            instruction = _format_env(name, assignment.text)
            settings.append(Setting(assignment.step, instruction, tuple(directories)))

    if last.text == value or HIDDEN in redacted_value:
        instruction = shorten(f"ENV {name}={redacted_value}")
    else:
        instruction = _format_env(name, last.text)

    last_directories = directories_by_step.get(last.step, [])
    settings.append(Setting(last.step, instruction, tuple(last_directories)))
    return tuple(settings)


def _group_directories_by_step(
    name: str, redacted_value: str, assignments: list[_Assignment]
) -> dict[int, list[str]]:
    """Return the directories that each step added, if the value is a search path."""
    if ":" not in redacted_value or HIDDEN in redacted_value:
        return {}

    directories_by_step: dict[int, list[str]] = {}
    for directory in filter(None, redacted_value.split(":")):
        step = _find_adding_step(name, directory, assignments)
        if step is not None:
            directories_by_step.setdefault(step, []).append(directory)

    return directories_by_step


def _find_adding_step(name: str, directory: str, assignments: list[_Assignment]) -> int | None:
    """Return the step since which a variable has had a directory without a break."""
    adding_step = None
    for assignment in reversed(assignments):
        # Buildah records a value before it is expanded.
        keeps_earlier_value = f"${name}" in assignment.text.replace("${", "$")
        if directory in assignment.text.split(":"):
            adding_step = assignment.step
        elif not keeps_earlier_value:
            break

    return adding_step


def _format_env(name: str, text: str) -> str:
    return shorten(f"ENV {name}={redact_instruction(text, Redactor())}")
