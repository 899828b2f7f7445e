"""Compares Python distributions, and the imports and commands that the targets have."""

from collections.abc import Sequence

from envcheck.core.components.table import BY_NAME
from envcheck.core.facts.loading import EntryPoint
from envcheck.core.facts.python import Distribution
from envcheck.diff.components import compare_component
from envcheck.diff.model import Change, NotCompared
from envcheck.diff.sides import ComparisonResults, Pair, Side
from envcheck.diff.versions import is_routine_update
from envcheck.model.wording import format_list
from envcheck.report.text import shorten_path


def compare_entry_points(pair: Pair) -> ComparisonResults:
    """Yield each import and command that only one of the targets has."""
    if pair.has_one_sided_search_paths:
        return
    if any(side.describe_gap("python", "programs") for side in pair):
        return

    old_entries = _index_entry_points(pair.before)
    new_entries = _index_entry_points(pair.after)

    for label, entry in (old_entries | new_entries).items():
        old = old_entries.get(label)
        new = new_entries.get(label)
        old_path = old.path if old else None
        new_path = new.path if new else None
        if bool(old_path) == bool(new_path):
            continue

        if (old and old.unknown) or (new and new.unknown):
            continue
        # Saved facts hold a declared entry point only if their own matrix named it.
        if entry.origin == "declared" and (old is None or new is None):
            continue
        if _follows_its_distribution(pair, entry):
            continue

        yield Change(
            topic="entry-point",
            subject=label,
            before=old_path and shorten_path(pair.before.facts, old_path),
            after=new_path and shorten_path(pair.after.facts, new_path),
            related_names=(entry.name,),
            is_routine=not old_path,
        )


def compare_packages(pair: Pair) -> ComparisonResults:
    if pair.has_one_sided_search_paths:
        return

    old_versions = _index_package_versions(pair.before)
    new_versions = _index_package_versions(pair.after)

    names_by_doubt: dict[str, list[str]] = {}
    for name in sorted(old_versions | new_versions):
        before = old_versions.get(name)
        after = new_versions.get(name)
        if before == after or _is_reported_as_component(pair, name):
            continue

        doubt = _explain_doubt(pair, before, after)
        if doubt:
            names_by_doubt.setdefault(doubt, []).append(name)
        else:
            yield Change(
                topic="package",
                subject=name,
                before=before,
                after=after,
                is_routine=is_routine_update(before, after),
            )

    for doubt, names in names_by_doubt.items():
        yield NotCompared(format_list(names), doubt)


def _index_entry_points(side: Side) -> dict[str, EntryPoint]:
    entries = side.facts.entry_points
    return {entry.label: entry for entry in entries if entry.kind in ("import", "command")}


def _follows_its_distribution(pair: Pair, entry: EntryPoint) -> bool:
    """Return whether an import came or went with its distribution, which is then the change."""
    if entry.kind != "import":
        return False
    return _has_module(pair.before, entry.package) != _has_module(pair.after, entry.package)


def _has_module(side: Side, module: str) -> bool:
    return any(module in distribution.modules for distribution in _list_distributions(side))


def _list_distributions(side: Side) -> Sequence[Distribution]:
    if not side.facts.python:
        return ()
    return side.facts.python.distributions


def _index_package_versions(side: Side) -> dict[str, str]:
    versions = {}
    for distribution in _list_distributions(side):
        if distribution.active:
            versions[distribution.name] = distribution.version or "unknown"
    return versions


def _is_reported_as_component(pair: Pair, name: str) -> bool:
    spec = BY_NAME.get(name)
    if spec is None or spec.names != (name,):
        return False
    return compare_component(pair, spec) is not None


def _explain_doubt(pair: Pair, before: str | None, after: str | None) -> str:
    """Return why a package with these two versions may not have changed, or else ""."""
    for side, version in ((pair.before, before), (pair.after, after)):
        if version is None and (gap := side.describe_gap("python", "distributions")):
            return gap

    if "unknown" in (before, after):
        return "a version could not be read"
    return ""
