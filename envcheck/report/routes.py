"""For the HTML report: where the loader's search found each library, and which copies it hid."""

from typing import NamedTuple

from envcheck.core.facts.loading import Copy, Library, Route
from envcheck.core.facts.target import Facts
from envcheck.model.wording import describe_route, format_list, version_of

# The title of each step of the search, in the order in which glibc tries them
SEARCH_STEPS = {
    "preload": "Preload",
    "rpath": "RPATH",
    "ld_library_path": "LD_LIBRARY_PATH",
    "runpath": "RUNPATH",
    "cache": "ld.so.cache",
    "default": "Default directories",
}


class LibraryCopy(NamedTuple):
    """One copy of a library, and the step of the search that reaches it."""

    path: str
    version: str
    via: Route
    how: str  # `via` in words, such as "LD_LIBRARY_PATH, entry 2"


class LibraryChoice(NamedTuple):
    """The copy of a library that the loader chose, and the copies that came later in its search."""

    name: str
    loaded: LibraryCopy
    hidden: list[LibraryCopy]
    users: str  # the entry points that load it
    notable: bool  # it is a component's, hides another copy, or was chosen by a variable


def list_library_choices(facts: Facts) -> list[LibraryChoice]:
    """Return each choice once, however many entry points make it.

    Those that hide another copy come first.
    """
    users_by_choice: dict[tuple[str, Copy, tuple[Copy, ...]], list[str]] = {}
    for entry in facts.entry_points:
        for library in entry.libraries:
            key = (library.name, library.copy, library.hidden)
            users_by_choice.setdefault(key, []).append(entry.label)

    all_choices = []
    for (name, copy, hidden), users in users_by_choice.items():
        library = Library(name, copy, hidden=hidden)
        all_choices.append(_describe_choice(facts, library, list(dict.fromkeys(users))))

    return sorted(all_choices, key=lambda choice: (not choice.hidden, choice.name))


def _describe_choice(facts: Facts, library: Library, users: list[str]) -> LibraryChoice:
    copy = library.copy
    is_chosen_by_variable = copy.via in ("preload", "ld_library_path")

    return LibraryChoice(
        name=library.name,
        loaded=_describe_copy(facts, copy),
        hidden=[_describe_copy(facts, hidden_copy) for hidden_copy in library.hidden],
        users=format_list(users),
        notable=bool(library.hidden or facts.installation(copy.path) or is_chosen_by_variable),
    )


def _describe_copy(facts: Facts, copy: Copy) -> LibraryCopy:
    version = version_of(facts, copy.path)
    return LibraryCopy(path=copy.path, version=version, via=copy.via, how=describe_route(copy))
