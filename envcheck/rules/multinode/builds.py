"""Whether the nodes of one job hold the same builds of what talks between them."""

from collections.abc import Iterator, Mapping

from envcheck.core.facts.target import Facts
from envcheck.core.findings import Finding, Outcome, line
from envcheck.core.frameworks.registry import BY_PACKAGE
from envcheck.model.components import effective_installations, spec_of
from envcheck.model.wording import listed
from envcheck.rules.engine.define import describe
from envcheck.rules.engine.tags import Tag

MAX_LINES = 8
JOB_BUILDS = describe(
    "job-builds",
    """The nodes or containers of one job hold different builds of Horovod, a framework, MPI or NCCL.

    Cause: They were started from different images, or one was changed by hand. Ranks of different builds refuse
    each other, or hang in their first collective. It is judged where the matrix has `together = true` under [job],
    and only warns of a library that nothing loads.

    Fix: Start all of them from one image, by its digest.
    """,
    tags=[Tag.MULTINODE],
)
_TRAITS = {"mpi": "MPI", "cuda": "CUDA", "rocm": "ROCm", "nccl": "NCCL"}
# A communication layer comes first, since it is built for the others.
_PACKAGES = sorted(
    (package for package, framework in BY_PACKAGE.items() if framework.same_on_every_node),
    key=lambda package: not BY_PACKAGE[package].is_communication_layer,
)
_LIBRARIES = ("mpi", "nccl", "rccl")


def judge(nodes: Mapping[str, Facts]) -> Iterator[Finding]:
    for name in (*_PACKAGES, *_LIBRARIES):
        holders: dict[str, list[str]] = {}
        for node, facts in nodes.items():
            holders.setdefault(_build(facts, name), []).append(node)
        if set(holders) != {""}:
            is_used = name in _PACKAGES or any(
                effective_installations(facts, name)[1] == "loaded" for facts in nodes.values()
            )
            yield _compare(name, holders, is_used)


def _compare(name: str, holders: dict[str, list[str]], is_used: bool) -> Finding:
    title = spec_of(name).title
    (usual, most), *others = sorted(holders.items(), key=lambda pair: -len(pair[1]))
    if not others:
        if "of unknown version" in usual:
            message = f"Whether the job's nodes hold the same {title} cannot be told: it states no version."
            return Finding(
                JOB_BUILDS.name, name, Outcome.UNKNOWN, message, (), "Compare the images' digests."
            )
        return Finding(
            JOB_BUILDS.name,
            name,
            Outcome.PASS,
            f"All {len(most)} nodes of the job hold {title} {usual}.",
        )
    odd, odd_nodes = others[0]
    sides = f"{odd or 'none'} on {listed(odd_nodes)}, and {usual or 'none'} on {listed(most)}"
    evidence = tuple(
        line("holds", f"{listed(some)}: {build or 'none'}") for build, some in holders.items()
    )
    outcome = Outcome.FAIL if is_used else Outcome.WARN
    message = f"The job's nodes hold different builds of {title}: {sides}."
    return Finding(
        JOB_BUILDS.name,
        name,
        outcome,
        message,
        evidence[:MAX_LINES],
        "Start all of them from one image.",
    )


def _build(facts: Facts, name: str) -> str:
    """Empty if it is not there."""
    copies = effective_installations(facts, name)[0]
    versions = " and ".join(sorted({copy.version or "of unknown version" for copy in copies}))
    if name == "mpi" and facts.mpi:
        kinds = {each.implementation for copy in copies if (each := facts.mpi.library(copy.path))}
        return versions + "".join(f" ({spec_of(kind).title})" for kind in sorted(kinds - {""}))
    if name in BY_PACKAGE and BY_PACKAGE[name].is_communication_layer and versions:
        traits = {
            trait for entry in facts.entry_points if entry.package == name for trait in entry.traits
        }
        built = [title for trait, title in _TRAITS.items() if trait in traits]
        return versions + (f" with {listed(built, len(built))}" if built else "")
    return versions
