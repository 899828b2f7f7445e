"""Whether the nodes of one job hold the same builds of what talks between them."""

from collections.abc import Iterator, Mapping

from envcheck.core.facts.target import Facts
from envcheck.core.findings import Finding, Outcome, line
from envcheck.core.frameworks.registry import BY_PACKAGE
from envcheck.model.components import effective_installations, spec_of
from envcheck.model.wording import format_list
from envcheck.rules.engine.define import define_rule_without_check
from envcheck.rules.engine.tags import Tag

JOB_BUILDS = define_rule_without_check(
    "job-builds",
    """A job's nodes or containers have different builds of Horovod, a framework, MPI or NCCL.

    Cause: They were started from different images, or one was changed by hand. Ranks of different
    builds refuse each other, or hang in their first collective. This is checked if the matrix has
    `together = true` under [job], and is only a warning for a library that nothing loads.

    Fix: Start all of them from one image, by its digest.
    """,
    tags=[Tag.MULTINODE],
)

_MAX_EVIDENCE_LINES = 8
_UNKNOWN_VERSION = "of unknown version"
_TRAIT_TITLES = {"mpi": "MPI", "cuda": "CUDA", "rocm": "ROCm", "nccl": "NCCL"}

# A communication layer comes first, because it is built for the others.
_PACKAGES = sorted(
    (package for package, framework in BY_PACKAGE.items() if framework.same_on_every_node),
    key=lambda package: not BY_PACKAGE[package].is_communication_layer,
)
_LIBRARIES = ("mpi", "nccl", "rccl")


def compare_builds(nodes: Mapping[str, Facts]) -> Iterator[Finding]:
    """Yield a finding for each package or library that must match, and that any node has."""
    for name in (*_PACKAGES, *_LIBRARIES):
        nodes_by_build: dict[str, list[str]] = {}
        for node, facts in nodes.items():
            nodes_by_build.setdefault(_describe_build(facts, name), []).append(node)

        if set(nodes_by_build) == {""}:
            continue

        if len(nodes_by_build) == 1:
            (build,) = nodes_by_build
            yield _report_same_build(name, build, len(nodes))
        else:
            is_used = name in _PACKAGES or any(_is_loaded(facts, name) for facts in nodes.values())
            yield _report_different_builds(name, nodes_by_build, is_used)


def _is_loaded(facts: Facts, name: str) -> bool:
    _, basis = effective_installations(facts, name)
    return basis == "loaded"


def _report_same_build(name: str, build: str, node_count: int) -> Finding:
    title = spec_of(name).title
    if _UNKNOWN_VERSION in build:
        message = (
            f"Cannot determine whether the job's nodes have the same {title}: "
            "it reports no version."
        )
        fix = "Compare the images' digests."
        return Finding(JOB_BUILDS.name, name, Outcome.UNKNOWN, message, fix=fix)

    message = f"All {node_count} nodes of the job have {title} {build}."
    return Finding(JOB_BUILDS.name, name, Outcome.PASS, message)


def _report_different_builds(
    name: str, nodes_by_build: dict[str, list[str]], is_used: bool
) -> Finding:
    commonest_first = sorted(nodes_by_build, key=lambda build: -len(nodes_by_build[build]))
    usual_build, odd_build = commonest_first[:2]
    usual = f"{usual_build or 'none'} on {format_list(nodes_by_build[usual_build])}"
    odd = f"{odd_build or 'none'} on {format_list(nodes_by_build[odd_build])}"

    title = spec_of(name).title
    evidence = tuple(
        line("holds", f"{format_list(nodes)}: {build or 'none'}")
        for build, nodes in nodes_by_build.items()
    )
    return Finding(
        rule=JOB_BUILDS.name,
        subject=name,
        outcome=Outcome.FAIL if is_used else Outcome.WARN,
        message=f"The job's nodes have different builds of {title}: {odd}, and {usual}.",
        details=evidence[:_MAX_EVIDENCE_LINES],
        fix="Start all of them from one image.",
    )


def _describe_build(facts: Facts, name: str) -> str:
    """Return a component's version and what else tells its builds apart, or "" if it is absent."""
    copies, _ = effective_installations(facts, name)
    versions = {copy.version or _UNKNOWN_VERSION for copy in copies}
    description = " and ".join(sorted(versions))

    if name == "mpi" and facts.mpi:
        implementations = set()
        for copy in copies:
            library = facts.mpi.library(copy.path)
            if library and library.implementation:
                implementations.add(library.implementation)

        for implementation in sorted(implementations):
            description += f" ({spec_of(implementation).title})"

    elif copies and name in BY_PACKAGE and BY_PACKAGE[name].is_communication_layer:
        features = _list_features(facts, name)
        if features:
            description += f" with {format_list(features, most=len(features))}"

    return description


def _list_features(facts: Facts, package: str) -> list[str]:
    """Return the titles of what a package was built with, such as MPI and CUDA."""
    traits: set[str] = set()
    for entry in facts.entry_points:
        if entry.package == package:
            traits.update(entry.traits)

    return [title for trait, title in _TRAIT_TITLES.items() if trait in traits]
