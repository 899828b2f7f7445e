"""Completes the search for a matrix's files, of which a container shows only a part.

Mounts cover some of the image's directories, and others are closed to the container's user.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from envcheck.core.facts.files import FileSearch
from envcheck.core.filesystem import FileSystem
from envcheck.core.subjects.files import may_match_below, search_files

Searches = Mapping[str, FileSearch]


def list_unmatched(searches: Searches) -> list[str]:
    return [pattern for pattern, search in searches.items() if not search.matches]


def search_again(searches: Searches, image: FileSystem) -> dict[str, FileSearch]:
    """Return the searches, with those that matched nothing repeated in the image's own files."""
    completed = dict(searches)
    for pattern, search in search_files(image, list_unmatched(searches)).items():
        was_closed = bool(searches[pattern].unseen)
        completed[pattern] = replace(search, as_root=was_closed)

    return completed


def mark_covered(searches: Searches, directories: Sequence[str]) -> dict[str, FileSearch]:
    """Return the searches, with a doubt on each that matched nothing and leads into a mount."""
    marked = dict(searches)
    for pattern in list_unmatched(searches):
        for directory in directories:
            if may_match_below(pattern, directory):
                unseen = f"{directory}: a mount covers what the overlay holds there"
                marked[pattern] = replace(searches[pattern], unseen=unseen)

    return marked
