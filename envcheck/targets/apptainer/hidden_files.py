"""Corrects the search for a matrix's files, of which a container shows only a part.

Mounts cover some of the image's directories, and others are closed to the container's user.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace

from envcheck.core.facts.files import FileSearch
from envcheck.core.filesystem import is_within
from envcheck.core.job.exports import PLACEHOLDER_HOME
from envcheck.core.subjects.apptainer.data import ENV_DIRECTORY
from envcheck.core.subjects.files import may_match_below

Searches = Mapping[str, FileSearch]

_OWN_MOUNTS = (ENV_DIRECTORY, PLACEHOLDER_HOME)  # what a container has there is envcheck's


def add_hidden_files(
    searches: Searches, search_again: Callable[[Searches], Searches]
) -> dict[str, FileSearch]:
    """Return a container's searches. Those that found nothing of the image's are done again."""
    completed = {pattern: _without_own_files(search) for pattern, search in searches.items()}

    unmatched = {pattern: search for pattern, search in completed.items() if not search.matches}
    if not unmatched:
        return completed

    for pattern, search in search_again(unmatched).items():
        # A real job does see the image's environment scripts.
        is_a_script = any(is_within(path, ENV_DIRECTORY) for path in search.matches)
        completed[pattern] = replace(search, is_hidden=bool(search.matches) and not is_a_script)

    return completed


def mark_scripts_unseen(searches: Searches) -> Searches:
    """Return the searches that lead to an overlay's environment scripts, each with that doubt."""
    unseen = f"{ENV_DIRECTORY}: it cannot be listed in a SIF file that has an overlay"
    return {
        pattern: replace(search, unseen=unseen)
        for pattern, search in searches.items()
        if may_match_below(pattern, ENV_DIRECTORY)
    }


def _without_own_files(search: FileSearch) -> FileSearch:
    matches = [path for path in search.matches if not _is_own_file(path)]
    return replace(search, matches=tuple(matches))


def _is_own_file(path: str) -> bool:
    return any(is_within(path, mount_point) for mount_point in _OWN_MOUNTS)
