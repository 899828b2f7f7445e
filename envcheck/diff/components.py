"""Compares components: their versions, where they load from, and what they were built for."""

from collections.abc import Iterator, Sequence

from envcheck.core.components.spec import ComponentSpec
from envcheck.core.components.table import BY_NAME
from envcheck.core.facts.builds import Build
from envcheck.core.facts.components import Installation
from envcheck.core.facts.loading import Copy
from envcheck.core.facts.target import Facts
from envcheck.core.findings import format_line
from envcheck.core.version import version_numbers
from envcheck.diff.model import Change, NotCompared
from envcheck.diff.sides import ComparisonResults, Pair, Side
from envcheck.diff.versions import is_routine_update
from envcheck.model.components import component_of, effective_installations, unseen_reasons
from envcheck.model.mpi import libraries_in_use, summarize_mpi
from envcheck.model.stacks import ACCELERATOR_TITLES
from envcheck.model.wording import describe_route
from envcheck.report.text import shorten_path

Copies = Sequence[Installation]

# A change of these comes with any new base image.
_BASE_IMAGE_COMPONENTS = ("glibc", "libstdc++", "cmake", "docker", "hwloc", "rocm-cmake")


def compare_components(pair: Pair) -> ComparisonResults:
    results = {}
    for name in dict.fromkeys([*pair.before.facts.components, *pair.after.facts.components]):
        spec = BY_NAME[name]
        if spec.source != "os" and (result := compare_component(pair, spec)):
            results[name] = result

    # "mpi" stands for an implementation, which has a row of its own.
    if any(name in results for name in _list_mpi_implementations(pair)):
        results.pop("mpi", None)

    yield from results.values()


def compare_component(pair: Pair, spec: ComponentSpec) -> Change | NotCompared | None:
    """Return how one component changed, or why that cannot be told, or None if it did not."""
    if pair.has_one_sided_search_paths and spec.source not in ("library", "subject"):
        return None

    compares_loaded = _can_compare_loaded_copies(pair, spec.name)
    if compares_loaded:
        old, _ = effective_installations(pair.before.facts, spec.name)
        new, _ = effective_installations(pair.after.facts, spec.name)
    else:
        old = component_of(pair.before.facts, spec.name).installations
        new = component_of(pair.after.facts, spec.name).installations

    before = _format_versions(old)
    after = _format_versions(new)
    directories_differ = compares_loaded and (
        _list_directories(pair.before, old) != _list_directories(pair.after, new)
    )
    if before == after and not directories_differ:
        return None

    doubt = _explain_doubt(pair.before, old, spec) or _explain_doubt(pair.after, new, spec)
    if doubt:
        return NotCompared(spec.title, doubt)

    has_moved = directories_differ and spec.source != "distribution"
    if not has_moved:
        if before == after:
            return None
        if _may_be_same_versions(old, new, spec):
            return NotCompared(
                spec.title,
                f"its version is reported as {before} and as {after}, which may be the same",
            )

    return _describe_change(pair, spec, old=old, new=new, has_moved=has_moved)


def compare_framework_builds(pair: Pair) -> ComparisonResults:
    """Compare what the frameworks are built for. One version has builds for CPU and each CUDA."""
    if pair.has_one_sided_search_paths:
        return

    new_builds = pair.after.case.builds
    for name, old_build in pair.before.case.builds.items():
        if name not in new_builds:
            continue

        before = _describe_build(old_build)
        after = _describe_build(new_builds[name])
        if before and after and before != after:
            yield Change(
                topic="component",
                subject=f"{name}, built for",
                before=before,
                after=after,
                related_names=(name,),
            )


def compare_mpi_gpu_support(pair: Pair) -> ComparisonResults:
    """Compare which GPU buffers each MPI takes, which differs between builds of one version."""
    if pair.has_one_sided_search_paths or not pair.has_equal_tiers:
        return

    new_support = _describe_mpi_gpu_support(pair.after.facts)
    for title, before in _describe_mpi_gpu_support(pair.before.facts).items():
        after = new_support.get(title, before)
        if before != after and "not known" not in before + after:
            yield Change(
                topic="component",
                subject=f"{title}, GPU support",
                before=before,
                after=after,
                related_names=tuple(library.path for library in libraries_in_use(pair.after.case)),
            )


def _list_mpi_implementations(pair: Pair) -> Iterator[str | None]:
    for side in pair:
        if side.facts.mpi:
            for library in side.facts.mpi.libraries:
                yield library.implementation


def _can_compare_loaded_copies(pair: Pair, name: str) -> bool:
    """Return whether both sides had the same chance to show which copy of a component loads."""
    if pair.has_one_sided_search_paths:
        return False
    return pair.has_equal_tiers or not any(_has_observed_copy(side.facts, name) for side in pair)


def _has_observed_copy(facts: Facts, name: str) -> bool:
    """Return whether a copy is known to load only because the import was really run."""
    paths = {copy.path for copy in component_of(facts, name).installations}
    return any(copy.via == "observed" and copy.path in paths for copy in _list_loaded_copies(facts))


def _list_loaded_copies(facts: Facts) -> Iterator[Copy]:
    for entry in facts.entry_points:
        for library in entry.libraries:
            yield library.copy


def _format_versions(copies: Copies) -> str | None:
    if not copies:
        return None

    versions = {copy.version or "unknown" for copy in copies}
    return ", ".join(sorted(versions, key=lambda version: (version_numbers(version), version)))


def _list_directories(side: Side, copies: Copies) -> set[str]:
    # Not the files: one that is replaced by another release beside it has not moved.
    return {shorten_path(side.facts, copy.path).rpartition("/")[0] for copy in copies}


def _explain_doubt(side: Side, copies: Copies, spec: ComponentSpec) -> str:
    """Return why the copy that counts may be missing from this side's facts, or else ""."""
    if any(copy.loaded_by or copy.default for copy in copies):
        return ""

    reasons = unseen_reasons(side.facts, spec.name)
    if not reasons:
        return ""
    return f"in {side.name}, {reasons[0]}"


def _may_be_same_versions(old: Copies, new: Copies, spec: ComponentSpec) -> bool:
    """Return whether each copy on either side has one on the other that may be the same version."""
    for copies, others in ((old, new), (new, old)):
        for copy in copies:
            if not any(_may_be_same_version(copy, other, spec) for other in others):
                return False
    return True


def _may_be_same_version(one: Installation, other: Installation, spec: ComponentSpec) -> bool:
    # 2 may be 2.21.5, and so may a version that could not be read.
    shorter, longer = sorted((one.version or "", other.version or ""), key=len)
    if shorter in ("", longer):
        return True
    return spec.source != "distribution" and longer.startswith(f"{shorter}.")


def _describe_change(
    pair: Pair, spec: ComponentSpec, *, old: Copies, new: Copies, has_moved: bool
) -> Change:
    before = _format_versions(old)
    after = _format_versions(new)

    details: list[str] = []
    is_routine = is_routine_update(before, after)
    if has_moved and old:
        details.extend(_describe_locations("was", pair.before, old))
        details.extend(_describe_locations("now", pair.after, new))
        is_routine = False

    related_names = [copy.path for copy in (*old, *new) if copy.soname]
    if spec.source == "distribution":
        related_names.extend(spec.names)
    related_names.extend(copy.soname for copy in old)

    return Change(
        topic="component",
        subject=spec.name,
        before=before,
        after=after,
        details=tuple(details),
        related_names=tuple(related_names),
        is_routine=is_routine or spec.name in _BASE_IMAGE_COMPONENTS,
    )


def _describe_locations(label: str, side: Side, copies: Copies) -> Iterator[str]:
    """Yield a line for each copy, with its path and how the loader finds it."""
    for copy in copies:
        path = shorten_path(side.facts, copy.path)
        yield format_line(label, f"{path}  {_describe_route_to(side.facts, copy.path)}")


def _describe_route_to(facts: Facts, path: str) -> str:
    for copy in _list_loaded_copies(facts):
        if copy.path == path:
            return describe_route(copy)
    return ""


def _describe_build(build: Build) -> str:
    if not build.accelerator:
        return ""

    title = ACCELERATOR_TITLES.get(build.accelerator, build.accelerator)
    return f"{title} {build.accelerator_version}".strip()


def _describe_mpi_gpu_support(facts: Facts) -> dict[str, str]:
    return {title: gpu_support for title, _, gpu_support in summarize_mpi(facts) if gpu_support}
