"""Compares variables, environment modules, and the system on which the job starts."""

from collections.abc import Iterator

from envcheck.core.findings import format_line
from envcheck.core.redaction.names import HIDDEN
from envcheck.core.variables import kept_variables
from envcheck.diff.model import Change, NotCompared
from envcheck.diff.sides import ComparisonResults, Pair, Side, find_changed_values
from envcheck.model.wording import format_list


def compare_variables(pair: Pair) -> ComparisonResults:
    old_env = pair.before.facts.env
    new_env = pair.after.facts.env

    names_by_doubt: dict[str, list[str]] = {}
    for name in sorted({*old_env, *new_env}):
        before = old_env.get(name)
        after = new_env.get(name)
        if before == after and before != HIDDEN:
            continue

        doubt = _explain_doubt(pair, name)
        if doubt:
            names_by_doubt.setdefault(doubt, []).append(name)
            continue

        details: tuple[str, ...] = ()
        if before and after and _is_search_path(name, before, after):
            details = tuple(_describe_path_change(before, after))
        yield Change(topic="variable", subject=name, before=before, after=after, details=details)

    for doubt, names in names_by_doubt.items():
        yield NotCompared(format_list(names), doubt)


def compare_systems(pair: Pair) -> ComparisonResults:
    old = _describe_system(pair.before)
    new = _describe_system(pair.after)

    for subject in find_changed_values(old, new):
        yield Change(topic="system", subject=subject, before=old[subject], after=new[subject])


def compare_modules(pair: Pair) -> ComparisonResults:
    old_modules = pair.before.facts.modules
    new_modules = pair.after.facts.modules
    if not old_modules or not new_modules or "LOADEDMODULES" in pair.one_sided_variables:
        return

    # Each full name, such as gcc/12.2, by the name without its version
    old = {module.name.partition("/")[0]: module.name for module in old_modules.loaded}
    new = {module.name.partition("/")[0]: module.name for module in new_modules.loaded}

    for name in old | new:
        if old.get(name) != new.get(name):
            yield Change(
                topic="system",
                subject=f"module {name}",
                before=old.get(name),
                after=new.get(name),
                related_names=(new.get(name, name),),
            )


def _explain_doubt(pair: Pair, name: str) -> str:
    """Return why a variable cannot be compared, or "" if it can."""
    if all(side.facts.env.get(name) == HIDDEN for side in pair):
        return "the value of a secret is never collected"
    if name in pair.one_sided_variables:
        return "the ENTRYPOINT was run on one side only"

    are_both_directories = all(side.facts.system.kind == "folder" for side in pair)
    for side in pair:
        if name in side.facts.env:
            continue
        if not kept_variables({name: ""}, side.facts.variables):
            return f"not recorded in the facts of {side.name}"
        if side.facts.system.kind == "folder" and not are_both_directories:
            return f"{side.name} is a root directory, which has only the variables given with --env"

    return ""


def _is_search_path(name: str, before: str, after: str) -> bool:
    return name.endswith(("PATH", "PRELOAD")) and ":" in before + after


def _describe_path_change(before: str, after: str) -> Iterator[str]:
    """Yield what a search path gains and loses, and the first change in its order.

    In a long search path, the eye does not find the one directory that is new.
    """
    old = _split_search_path(before)
    new = _split_search_path(after)

    gained = []
    for position, element in enumerate(new, start=1):
        if element not in old:
            gained.append(f"{element} (entry {position})")
    if gained:
        yield format_line("gains", ", ".join(gained))

    lost = [element for element in old if element not in new]
    if lost:
        yield format_line("loses", ", ".join(lost))

    old_order = [element for element in old if element in new]
    new_order = [element for element in new if element in old]
    for old_element, new_element in zip(old_order, new_order, strict=False):
        if old_element != new_element:
            yield format_line("order", f"{new_element} now comes before {old_element}")
            break


def _split_search_path(value: str) -> list[str]:
    return [element or "(empty)" for element in value.split(":")]


def _describe_system(side: Side) -> dict[str, str]:
    """Return the OS, the CPU and the user. A value is empty where it is not known."""
    system = side.facts.system

    user = ""
    if system.kind in ("image", "container"):
        user = system.user or "root"

    return {"OS": system.os, "CPU": system.machine, "user": user}
