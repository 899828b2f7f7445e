"""Components, Python distributions, entry points, and which copy of a library loads."""

from collections.abc import Iterator, Sequence

from envcheck.core.components.spec import ComponentSpec
from envcheck.core.components.table import BY_NAME
from envcheck.core.facts.components import Installation
from envcheck.core.facts.loading import Copy
from envcheck.core.facts.target import Facts
from envcheck.core.findings import format_line
from envcheck.core.version import numbers
from envcheck.diff.model import Change, Unseen
from envcheck.diff.sides import Compared, Pair, Side
from envcheck.model.components import component_of, effective_installations, unseen_reasons
from envcheck.model.mpi import in_use, summary
from envcheck.model.stacks import TITLES
from envcheck.model.wording import listed, route, version_of
from envcheck.report.text import short_path

Copies = Sequence[Installation]
# A change of these comes with any new base image.
_BASE = ("glibc", "libstdc++", "cmake", "docker", "hwloc", "rocm-cmake")


def components(pair: Pair) -> Compared:
    names = dict.fromkeys(name for side in pair for name in side.facts.components)
    found = {
        name: list(_component(pair, BY_NAME[name]))
        for name in names
        if BY_NAME[name].source != "os"
    }
    # "mpi" stands for an implementation, which has a row of its own.
    implementations = {
        each.implementation for side in pair if side.facts.mpi for each in side.facts.mpi.libraries
    }
    if any(found.get(name) for name in implementations):
        found.pop("mpi", None)
    return (each for results in found.values() for each in results)


def _component(pair: Pair, spec: ComponentSpec) -> Compared:
    if pair.other_jobs and spec.source not in ("library", "subject"):
        return
    by_load = not pair.other_jobs and (
        pair.level or not any(_only_observed(side.facts, spec.name) for side in pair)
    )
    old, new = (
        effective_installations(side.facts, spec.name)[0]
        if by_load
        else component_of(side.facts, spec.name).installations
        for side in pair
    )
    before, after = _versions(old), _versions(new)
    if before == after and (not by_load or _places(pair.before, old) == _places(pair.after, new)):
        return
    for side, copies in zip(pair, (old, new), strict=True):
        sure = any(copy.loaded_by or copy.default for copy in copies)
        for reason in () if sure else unseen_reasons(side.facts, spec.name)[:1]:
            yield Unseen(spec.title, f"in {side.name}, {reason}")
            return
    moved = (
        by_load
        and spec.source != "distribution"
        and _places(pair.before, old) != _places(pair.after, new)
    )
    if before != after and not moved and _may_be_equal(old, new, spec):
        yield Unseen(spec.title, f"its version is known as {before} and as {after}")
    elif before != after or moved:
        details = (
            (*_where("was", pair.before, old), *_where("now", pair.after, new))
            if moved and old
            else ()
        )
        paths = (copy.path for copy in (*old, *new) if copy.soname)
        clues = (*paths, *spec.names * (spec.source == "distribution"))
        routine = spec.name in _BASE or (is_routine(before, after) and not (moved and old))
        yield Change(
            "component",
            spec.name,
            before,
            after,
            details,
            (*clues, *(c.soname for c in old)),
            routine,
        )


def _only_observed(facts: Facts, name: str) -> bool:
    """Whether a copy is known to load only because the import was really run."""
    paths = {copy.path for copy in component_of(facts, name).installations}
    return any(copy.via == "observed" and copy.path in paths for copy in _loaded(facts))


def _loaded(facts: Facts) -> Iterator[Copy]:
    return (library.copy for entry in facts.entry_points for library in entry.libraries)


def _versions(copies: Copies) -> str | None:
    return (
        ", ".join(
            sorted({copy.version or "unknown" for copy in copies}, key=lambda v: (numbers(v), v))
        )
        or None
    )


def _may_be_equal(old: Copies, new: Copies, spec: ComponentSpec) -> bool:
    """2 may be 2.21.5, and so may a version that could not be read."""

    def fits(one: Installation, other: Installation) -> bool:
        short, long = sorted((one.version or "", other.version or ""), key=len)
        return short in ("", long) or (
            spec.source != "distribution" and long.startswith(f"{short}.")
        )

    return all(
        any(fits(one, other) for other in b) for a, b in ((old, new), (new, old)) for one in a
    )


def _places(side: Side, copies: Copies) -> set[str]:
    """A file that is replaced by another release beside it has not moved."""
    return {short_path(side.facts, copy.path).rpartition("/")[0] for copy in copies}


def _where(label: str, side: Side, copies: Copies) -> Iterator[str]:
    for copy in copies:
        how = next((route(each) for each in _loaded(side.facts) if each.path == copy.path), "")
        yield format_line(label, f"{short_path(side.facts, copy.path)}  {how}")


def is_routine(before: str | None, after: str | None) -> bool:
    old, new = numbers(before or ""), numbers(after or "")
    return before is None or (old[:2] == new[:2] and old < new)


def is_downgrade(before: str | None, after: str) -> bool:
    return numbers(after) < numbers(before or "")


def builds(pair: Pair) -> Compared:
    """One version of a framework has builds for the CPU and for each CUDA, and so has MPI."""
    old, new = ({} if pair.other_jobs else side.case.builds for side in pair)
    for name in (name for name in old if name in new):
        before, after = (
            f"{TITLES.get(each.accelerator, each.accelerator)} {each.accelerator_version}".strip()
            if each.accelerator
            else ""
            for each in (old[name], new[name])
        )
        if before and after and before != after:
            yield Change("component", f"{name}, built for", before, after, clues=(name,))
    was, now = ({title: note for title, _, note in summary(side.facts) if note} for side in pair)
    for title in (title for title in was if pair.level and not pair.other_jobs and title in now):
        if was[title] != now[title] and "not known" not in was[title] + now[title]:
            yield Change(
                "component",
                f"{title}, GPU support",
                was[title],
                now[title],
                clues=tuple(library.path for library in in_use(pair.after.case)),
            )


def libraries(pair: Pair) -> Compared:
    """Those of no component that an entry point takes from another place, or in another release."""
    if pair.other_jobs:
        return
    old, new = (
        {
            (entry.label, each.name): each.copy
            for entry in side.case.entry_points
            for each in entry.libraries
        }
        for side in pair
    )
    swaps: dict[tuple[str, str, str], list[tuple[str, Copy, Copy]]] = {}
    for (label, name), was in old.items():
        now = new.get((label, name), was)
        paths = short_path(pair.before.facts, was.path), short_path(pair.after.facts, now.path)
        if (
            was is not now
            and paths[0] != paths[1]
            and (pair.level or "observed" not in (was.via, now.via))
        ):
            swaps.setdefault((name, *paths), []).append((label, was, now))
    counted = [
        {
            c.path
            for name in side.facts.components
            for c in effective_installations(side.facts, name)[0]
        }
        for side in pair
    ]
    for (name, before, after), users in swaps.items():
        _, was, now = users[0]
        if was.path in counted[0] and now.path in counted[1]:
            continue
        clues = (was.path, now.path)
        if before.rpartition("/")[0] == after.rpartition("/")[0]:
            old_version, new_version = (
                version_of(pair.before.facts, was.path),
                version_of(pair.after.facts, now.path),
            )
            yield Change(
                "library",
                name,
                old_version or before,
                new_version or after,
                (),
                clues,
                routine=True,
            )
        else:
            why = format_line(
                "by", f"{route(now)} (was {route(was)}), for {listed([user[0] for user in users])}"
            )
            yield Change("library", name, before, after, (why,), clues)


def entry_points(pair: Pair) -> Compared:
    """An import that comes or goes with its distribution is that one's change."""
    if pair.other_jobs:
        return
    old, new = (
        {
            entry.label: entry
            for entry in side.facts.entry_points
            if entry.kind in ("import", "command")
        }
        for side in pair
    )
    for label, entry in (old | new).items():
        was, now = (side.get(label) for side in (old, new))
        before, after = (each.path if each else None for each in (was, now))
        blind = any(each.unknown for each in (was, now) if each) or any(
            s.gap("python", "programs") for s in pair
        )
        # Saved facts hold a declared entry point only if their own matrix named it.
        unasked = None in (was, now) and entry.origin == "declared"
        came_with = (
            entry.kind == "import" and len({_has_package(side, entry.package) for side in pair}) > 1
        )
        if bool(before) != bool(after) and not (blind or unasked or came_with):
            shown = (
                before and short_path(pair.before.facts, before),
                after and short_path(pair.after.facts, after),
            )
            yield Change("entry-point", label, *shown, clues=(entry.name,), routine=not before)


def _has_package(side: Side, module: str) -> bool:
    return any(
        module in each.modules
        for each in (side.facts.python.distributions if side.facts.python else ())
    )


def packages(pair: Pair) -> Compared:
    if pair.other_jobs:
        return
    old, new = (
        {
            each.name: each
            for each in (side.facts.python.distributions if side.facts.python else ())
            if each.active
        }
        for side in pair
    )
    hidden: dict[str, list[str]] = {}
    for name in sorted({*old, *new}):
        before, after = (
            side[name].version or "unknown" if name in side else None for side in (old, new)
        )
        if before == after or _is_told_as_a_component(pair, name):
            continue
        lacking = pair.before if before is None else pair.after if after is None else None
        gap = lacking.gap("python", "distributions") if lacking else ""
        if gap or "unknown" in (before, after):
            hidden.setdefault(gap or "a version could not be read", []).append(name)
        else:
            yield Change("package", name, before, after, routine=is_routine(before, after))
    yield from (Unseen(listed(names), reason) for reason, names in hidden.items())


def _is_told_as_a_component(pair: Pair, name: str) -> bool:
    return (
        name in BY_NAME and BY_NAME[name].names == (name,) and any(_component(pair, BY_NAME[name]))
    )
