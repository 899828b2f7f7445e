"""Finds the libraries that two distributions both claim, and whose bytes are on disk."""

from __future__ import annotations

import itertools
from typing import Dict, Tuple

from envcheck.core.components.recorded_files import has_recorded_hash
from envcheck.core.context import TargetContext
from envcheck.core.facts.python import Clobber, Distribution
from envcheck.core.filesystem import FileSystem
from envcheck.core.formats.metadata import Claims, RecordEntry

# For each path, what the RECORDs of two distributions say of it
DisputedFiles = Dict[str, Tuple[RecordEntry, RecordEntry]]


def find_clobbers(context: TargetContext, claims: Claims) -> tuple[Clobber, ...]:
    """Return one record for each pair of distributions that disagree about some libraries."""
    clobbers = []

    for labels, files in _find_disputes(claims).items():
        winner = None
        with context.gap_on_error("distributions"):
            side = _find_winning_side(context.tree, files)
            if side is not None:
                winner = labels[side]

        clobbers.append(Clobber(distributions=labels, files=tuple(sorted(files)), winner=winner))

    return tuple(clobbers)


def _find_disputes(claims: Claims) -> dict[tuple[str, str], DisputedFiles]:
    """Return the files for which two distributions record different hashes, by their labels."""
    disputes: dict[tuple[str, str], DisputedFiles] = {}

    for path, claimants in claims.items():
        for (first_owner, first), (second_owner, second) in itertools.combinations(claimants, 2):
            if first.digest and second.digest and first.digest != second.digest:
                labels = (_format_label(first_owner), _format_label(second_owner))
                disputes.setdefault(labels, {})[path] = (first, second)

    return disputes


def _format_label(distribution: Distribution) -> str:
    return f"{distribution.name} {distribution.version}"


def _find_winning_side(tree: FileSystem, files: DisputedFiles) -> int | None:
    """Return 0 or 1 for the distribution whose files are on disk, or None for neither or both.

    Sizes settle most files. Hashing all would read gigabytes, so at most the smallest is hashed.
    """
    sizes = {}
    for path in files:
        node = tree.stat(path)
        if node:
            sizes[path] = node.size

    winners = set()
    for path, size in sizes.items():
        recorded_sizes = [recorded.size for recorded in files[path]]
        if recorded_sizes.count(size) == 1:
            winners.add(recorded_sizes.index(size))

    if not winners and sizes:
        smallest = min(sizes, key=lambda path: sizes[path])
        for side, recorded in enumerate(files[smallest]):
            if has_recorded_hash(tree, smallest, recorded):
                winners.add(side)

    return winners.pop() if len(winners) == 1 else None
