"""Entry points that need the GPU driver's libraries, where the matrix says that there is none."""

from envcheck.core.facts.loading import EntryPoint, Obstacle, Problem, obstacle_problem
from envcheck.core.facts.target import Facts
from envcheck.core.frameworks.registry import BY_MODULE
from envcheck.model.case import Case


def find_driver_problems(case: Case, entry: EntryPoint) -> list[Problem]:
    """Return a problem for each of the driver's libraries without which an entry cannot start.

    There are any only if `accelerator` is "none", since otherwise the host brings the driver.
    """
    if case.matrix.accelerator != "none" or entry.kind not in ("import", "command"):
        return []

    consumers = _find_injected_needs(case.facts, entry)
    if entry.probe is None or entry.probe.result != "ok":
        consumers.update(_find_absent_needs(entry))

    path = entry.path or entry.name
    return [
        obstacle_problem(Obstacle.NO_DRIVER, path, consumer or path, library)
        for library, consumer in consumers.items()
    ]


def _find_absent_needs(entry: EntryPoint) -> dict[str, str]:
    """Return the driver's libraries that are needed to start but absent, with who needs each."""
    if entry.host_provided_at_start is not None:
        return entry.host_provided_at_start

    # These facts do not say when each is needed. Only a framework also opens libraries late.
    if entry.name in BY_MODULE:
        return {}
    return dict.fromkeys(entry.host_provided, "")


def _find_injected_needs(facts: Facts, entry: EntryPoint) -> dict[str, str]:
    """Return the needed libraries that come from this machine's driver, with who needs each.

    They were found only because that driver was mounted into the image.
    """
    if facts.nvidia is None:
        return {}

    injected: set[str] = set()
    for search in facts.nvidia.searches:
        injected.update(file.copy.path for file in search.files if file.kind == "injected")

    # What is opened late, or was merely seen in the process, may be optional. So only the links
    # from the files that are opened by their path are followed.
    at_start = [library for library in entry.libraries if not library.late]
    linked = {library.copy.path for library in at_start if library.copy.via == "path"}

    consumers = {}
    for library in at_start:
        if library.needed_by in linked and library.copy.via != "path":
            linked.add(library.copy.path)
            if library.copy.path in injected:
                consumers[library.name] = library.needed_by

    return consumers
