"""Compares which copy loads, of the libraries that are not reported as a component."""

from typing import NamedTuple

from envcheck.core.facts.loading import Copy
from envcheck.core.findings import format_line
from envcheck.diff.model import Change
from envcheck.diff.sides import ComparisonResults, Pair, Side
from envcheck.model.components import effective_installations
from envcheck.model.wording import describe_route, format_list, version_of
from envcheck.report.text import shorten_path


class _Replacement(NamedTuple):
    """A library that loads from another file than before. The paths are shortened."""

    name: str
    old_path: str
    new_path: str


class _Use(NamedTuple):
    """The copies of a library that one entry point loads."""

    entry_label: str
    old: Copy
    new: Copy


def compare_libraries(pair: Pair) -> ComparisonResults:
    """Yield each library that an entry point takes from another place, or in another release."""
    if pair.has_one_sided_search_paths:
        return

    old_component_paths = _list_component_paths(pair.before)
    new_component_paths = _list_component_paths(pair.after)

    for replacement, uses in _find_replacements(pair).items():
        first = uses[0]
        if first.old.path in old_component_paths and first.new.path in new_component_paths:
            continue
        yield _describe_replacement(pair, replacement, uses)


def _find_replacements(pair: Pair) -> dict[_Replacement, list[_Use]]:
    new_copies = _index_loaded_copies(pair.after)

    replacements: dict[_Replacement, list[_Use]] = {}
    for (entry_label, name), old in _index_loaded_copies(pair.before).items():
        new = new_copies.get((entry_label, name), old)
        if new is old:
            continue

        # Only the side at the deeper tier could have observed a load.
        if not pair.has_equal_tiers and "observed" in (old.via, new.via):
            continue

        old_path = shorten_path(pair.before.facts, old.path)
        new_path = shorten_path(pair.after.facts, new.path)
        if old_path != new_path:
            replacement = _Replacement(name, old_path, new_path)
            replacements.setdefault(replacement, []).append(_Use(entry_label, old, new))

    return replacements


def _index_loaded_copies(side: Side) -> dict[tuple[str, str], Copy]:
    """Return the copies that load, by the entry point's label and the library's name."""
    copies = {}
    for entry in side.case.entry_points:
        for library in entry.libraries:
            copies[entry.label, library.name] = library.copy
    return copies


def _list_component_paths(side: Side) -> set[str]:
    paths: set[str] = set()
    for name in side.facts.components:
        copies, _ = effective_installations(side.facts, name)
        paths.update(copy.path for copy in copies)
    return paths


def _describe_replacement(pair: Pair, replacement: _Replacement, uses: list[_Use]) -> Change:
    _, old, new = uses[0]
    old_directory = replacement.old_path.rpartition("/")[0]
    new_directory = replacement.new_path.rpartition("/")[0]

    if old_directory == new_directory:
        return Change(
            topic="library",
            subject=replacement.name,
            before=version_of(pair.before.facts, old.path) or replacement.old_path,
            after=version_of(pair.after.facts, new.path) or replacement.new_path,
            related_names=(old.path, new.path),
            is_routine=True,
        )

    users = format_list([use.entry_label for use in uses])
    return Change(
        topic="library",
        subject=replacement.name,
        before=replacement.old_path,
        after=replacement.new_path,
        details=(
            format_line("by", f"{describe_route(new)} (was {describe_route(old)}), for {users}"),
        ),
        related_names=(old.path, new.path),
    )
