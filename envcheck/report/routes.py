"""Where in the loader's search each library was found, and which copies came too late."""

from typing import NamedTuple

from envcheck.core.facts.loading import Copy, Library, Route
from envcheck.core.facts.target import Facts
from envcheck.model.wording import listed, route, version_of

# In the order in which glibc tries them
STEPS = {
    "preload": "Preload",
    "rpath": "RPATH",
    "ld_library_path": "LD_LIBRARY_PATH",
    "runpath": "RUNPATH",
    "cache": "ld.so.cache",
    "default": "Default folders",
}


class SearchStep(NamedTuple):
    path: str
    version: str
    via: Route
    how: str


class LibraryChoice(NamedTuple):
    name: str
    loaded: SearchStep
    hidden: list[SearchStep]
    users: str
    notable: bool  # a component's, hiding another copy, or chosen by a variable


def choices(facts: Facts) -> list[LibraryChoice]:
    """Each once, however many entry points make it. Those that hide another copy come first."""
    users: dict[tuple[str, Copy, tuple[Copy, ...]], dict[str, None]] = {}
    for entry in facts.entry_points:
        for library in entry.libraries:
            users.setdefault((library.name, library.copy, library.hidden), {})[entry.label] = None
    found = [
        _choice(facts, Library(name, copy, hidden=hidden), list(by))
        for (name, copy, hidden), by in users.items()
    ]
    return sorted(found, key=lambda choice: (not choice.hidden, choice.name))


def _choice(facts: Facts, library: Library, users: list[str]) -> LibraryChoice:
    copy = library.copy
    notable = bool(
        library.hidden
        or facts.installation(copy.path)
        or copy.via in ("preload", "ld_library_path")
    )
    hidden = [_place(facts, each) for each in library.hidden]
    return LibraryChoice(library.name, _place(facts, copy), hidden, listed(users), notable)


def _place(facts: Facts, copy: Copy) -> SearchStep:
    return SearchStep(copy.path, version_of(facts, copy.path), copy.via, route(copy))
