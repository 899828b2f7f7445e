"""Variables, environment modules, and how the job is started."""

from collections.abc import Iterator

from envcheck.core.findings import format_line
from envcheck.core.redaction.names import HIDDEN
from envcheck.core.variables import kept_variables
from envcheck.diff.model import Change, Unseen
from envcheck.diff.sides import Compared, Pair, Side
from envcheck.model.wording import listed


def variables(pair: Pair) -> Compared:
    hidden: dict[str, list[str]] = {}
    for name in sorted({name for side in pair for name in side.facts.env}):
        before, after = (side.facts.env.get(name) for side in pair)
        reason = _doubt(pair, name)
        if reason and (before != after or before == HIDDEN):
            hidden.setdefault(reason, []).append(name)
        elif before != after:
            yield Change(
                "variable", name, before, after, tuple(_elements(name, before or "", after or ""))
            )
    yield from (Unseen(listed(names), reason) for reason, names in hidden.items())


def _doubt(pair: Pair, name: str) -> str:
    if all(side.facts.env.get(name) == HIDDEN for side in pair):
        return "the value of a secret is never collected"
    if name in pair.activated:
        return "the ENTRYPOINT was run on one side only"
    for side in (side for side in pair if name not in side.facts.env):
        if not kept_variables({name: ""}, side.facts.variables):
            return f"not recorded in the facts of {side.name}"
        if side.facts.system.kind == "folder" and any(
            other.facts.system.kind != "folder" for other in pair
        ):
            return f"{side.name} is a root folder, which has no variables but those of --env"
    return ""


def _elements(name: str, before: str, after: str) -> Iterator[str]:
    """In a long search path, the eye does not find the one folder that is new."""
    if not (name.endswith(("PATH", "PRELOAD")) and before and after and ":" in before + after):
        return
    old, new = ([element or "(empty)" for element in value.split(":")] for value in (before, after))
    if gained := [
        f"{element} (entry {at})" for at, element in enumerate(new, 1) if element not in old
    ]:
        yield format_line("gains", ", ".join(gained))
    if lost := [element for element in old if element not in new]:
        yield format_line("loses", ", ".join(lost))
    kept = zip(
        (each for each in old if each in new), (each for each in new if each in old), strict=False
    )
    yield from [
        format_line("order", f"{now} now comes before {was}") for was, now in kept if was != now
    ][:1]


def system(pair: Pair) -> Compared:
    old, new = map(_system, pair)
    for subject in (
        subject for subject in old if old[subject] and new[subject] not in ("", old[subject])
    ):
        yield Change("system", subject, old[subject], new[subject])


def _system(side: Side) -> dict[str, str]:
    """Empty where it is not known."""
    found = side.facts.system
    user = (found.user or "root") if found.kind in ("image", "container") else ""
    return {"OS": found.os, "CPU": found.machine, "user": user}


def modules(pair: Pair) -> Compared:
    if not all(side.facts.modules for side in pair) or "LOADEDMODULES" in pair.activated:
        return
    old, new = (
        {
            each.name.partition("/")[0]: each.name
            for each in (side.facts.modules.loaded if side.facts.modules else ())
        }
        for side in pair
    )
    for name in (name for name in old | new if old.get(name) != new.get(name)):
        yield Change(
            "system", f"module {name}", old.get(name), new.get(name), clues=(new.get(name, name),)
        )
