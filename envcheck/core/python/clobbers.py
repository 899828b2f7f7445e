"""Libraries that two distributions both claim, and whose bytes are there."""

from __future__ import annotations

import itertools

from envcheck.core.components.recorded_files import matches
from envcheck.core.context import TargetContext
from envcheck.core.facts.python import Clobber, Distribution
from envcheck.core.filesystem import FileSystem
from envcheck.core.formats.metadata import Claims, Recorded


def find_clobbers(context: TargetContext, claims: Claims) -> tuple[Clobber, ...]:
    pairs: dict[tuple[str, str], dict[str, tuple[Recorded, Recorded]]] = {}
    for path, claimants in claims.items():
        for (one, first), (two, second) in itertools.combinations(claimants, 2):
            if first.digest and second.digest and first.digest != second.digest:
                pairs.setdefault((_label(one), _label(two)), {})[path] = (first, second)
    clobbers = []
    for labels, files in pairs.items():
        winner = None
        with context.looking("distributions"):
            winner = _winner(context.tree, files)
        clobbers.append(
            Clobber(labels, tuple(sorted(files)), None if winner is None else labels[winner])
        )
    return tuple(clobbers)


def _label(distribution: Distribution) -> str:
    return f"{distribution.name} {distribution.version}"


def _winner(tree: FileSystem, files: dict[str, tuple[Recorded, Recorded]]) -> int | None:
    """Sizes settle most files. Hashing all of them would read gigabytes, so at most the smallest is hashed."""
    sizes = {path: node.size for path, node in ((path, tree.stat(path)) for path in files) if node}
    winners = {
        side
        for path, size in sizes.items()
        for side in (0, 1)
        if files[path][side].size == size and files[path][1 - side].size != size
    }
    if not winners and sizes:
        smallest = min(sizes, key=sizes.__getitem__)
        winners = {side for side in (0, 1) if matches(tree, smallest, files[smallest][side])}
    return winners.pop() if len(winners) == 1 else None
