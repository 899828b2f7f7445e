"""The collector: a target's files in, facts out. It judges nothing."""

from __future__ import annotations

import os
import posixpath
from dataclasses import replace
from functools import partial
from typing import Callable, TypeVar

from envcheck.core.components.packages import Packages
from envcheck.core.components.versions import Versions
from envcheck.core.context import TargetContext
from envcheck.core.facts.kernels import Kernels
from envcheck.core.facts.mpi import Mpi
from envcheck.core.facts.target import Facts, GapTopic, Settings, System
from envcheck.core.filesystem import FileSystem
from envcheck.core.job.activation import activate
from envcheck.core.job.commands import replay_commands
from envcheck.core.loader import search_path
from envcheck.core.loader.diagnosis import LoadErrorAnalyzer
from envcheck.core.loader.inventory import Inventory
from envcheck.core.plan import Launch, Plan
from envcheck.core.python import stack as python
from envcheck.core.python.other_pythons import examine_others
from envcheck.core.subjects.apptainer.collector import collect_apptainer
from envcheck.core.subjects.checks import collect_checks
from envcheck.core.subjects.collectives.collector import collect_collectives
from envcheck.core.subjects.collectives.frameworks import HeadStart
from envcheck.core.subjects.collectives.mpi import with_observed_transfers
from envcheck.core.subjects.components.collector import Components, read_os
from envcheck.core.subjects.context import CollectorContext
from envcheck.core.subjects.device.collector import collect_device
from envcheck.core.subjects.kernels.collector import collect_kernels
from envcheck.core.subjects.modules.collector import collect_modules
from envcheck.core.subjects.mpi.collector import collect_mpi
from envcheck.core.subjects.node.collector import collect_node
from envcheck.core.subjects.nvidia.collector import collect_nvidia
from envcheck.core.subjects.rdma.collector import collect_rdma
from envcheck.core.subjects.rocm.collector import collect_rocm
from envcheck.core.subjects.settings import collect_settings
from envcheck.core.subjects.tools import collect_tools
from envcheck.core.variables import kept_variables, without_secrets

T = TypeVar("T")


def collect(tree: FileSystem, launch: Launch, plan: Plan, progress: Callable[[str], None]) -> Facts:
    launch, activation = activate(tree, launch, plan)
    context = TargetContext(tree, launch, plan, progress)
    packages = Packages(context)
    located = python.locate(context)
    configured = search_path.configured_folders(context)
    inventory = _take_inventory(context, located, configured)
    analyzer = LoadErrorAnalyzer(context, inventory, configured)
    head_start = HeadStart()
    if located is None:
        stack = python.without_python(context, analyzer)
    else:
        stack = python.examine(
            context, inventory, packages, analyzer, located, head_start.during_imports
        )
    stack, other_python = examine_others(
        context, inventory, packages, configured, stack, head_start.during_imports
    )
    entries = [*stack.entries, *replay_commands(context, stack.process)]
    versions = Versions(context, packages, stack.claims, stack.answered)
    collector = CollectorContext(
        context, inventory, packages, stack.analyzer, versions, stack.process, stack.site, entries
    )
    subjects = _collect_subjects(collector, head_start)

    progress("reading versions")
    search = stack.process.process.search
    used = {
        posixpath.dirname(library.copy.path) for entry in entries for library in entry.libraries
    }
    amiss = search_path.examine(
        context, search, configured, sorted(used), stack.process.ignored_preloads
    )
    components = Components(collector).all(stack.python, stack.evidence)
    facts = replace(
        subjects,
        tier=plan.tier,
        system=System(
            launch.kind,
            search.machine,
            read_os(context)[1].get("PRETTY_NAME", ""),
            launch.user,
            launch.workdir,
            launch.hostname or os.uname().nodename,
        ),
        env=kept_variables(launch.env, plan.variables),
        variables=plan.variables,
        activation=activation,
        search_path=amiss,
        python=stack.python,
        other_python=other_python,
        entry_points=tuple(entries),
        components=components,
        gaps=tuple(context.gaps),
        figures=tuple(collector.figures),
    )
    return without_secrets(facts, _without_package_names(launch.env, facts))


def _collect_subjects(collector: CollectorContext, head_start: HeadStart) -> Facts:
    """Return facts that hold only the subjects. One that cannot be read is None, and a gap says why."""

    def run(topic: GapTopic, collect_subject: Callable[[CollectorContext], T]) -> T | None:
        with collector.context.looking(topic, topic):
            return collect_subject(collector)
        return None

    settings = run("settings", collect_settings)
    tools = run("tools", collect_tools)
    nvidia = run("nvidia", collect_nvidia)
    modules = run("modules", collect_modules)
    mpi = run("mpi", collect_mpi)
    rdma = run("rdma", collect_rdma)
    rocm = run("rocm", collect_rocm)
    device = run("device", collect_device)  # after ROCm, which may add an entry point
    node = run("node", partial(collect_node, nvidia=nvidia, rocm=rocm))
    kernels = run("kernels", collect_kernels)

    collectives = run(
        "collectives",
        partial(
            collect_collectives,
            mpi=mpi or Mpi(),
            kernels=kernels or Kernels(),
            finished=head_start.results,
        ),
    )
    if mpi and collectives:
        mpi = with_observed_transfers(mpi, collectives.runs)

    return Facts(
        settings=settings or Settings(),
        tools=tools,
        nvidia=nvidia,
        modules=modules,
        mpi=mpi,
        rdma=rdma,
        rocm=rocm,
        device=device,
        node=node,
        kernels=kernels,
        collectives=collectives,
        apptainer=run("apptainer", collect_apptainer),
        checks=run("checks", collect_checks) or (),
    )


def _without_package_names(env: dict[str, str], facts: Facts) -> dict[str, str]:
    """Leave out a value, such as a CACHE_KEY's, that is a package's name or version. Rules need to read those."""
    distributions = facts.python.distributions if facts.python else ()
    public = {
        text for distribution in distributions for text in (distribution.name, distribution.version)
    }
    return {name: value for name, value in env.items() if value not in public}


def _take_inventory(
    context: TargetContext, located: python.Located | None, configured: tuple[str, ...]
) -> Inventory:
    context.progress("listing libraries")
    inventory = Inventory(context)
    search = context.search_for(located.python.binary if located else None)
    for folder in (
        *(place.folder for place in search.library_path()),
        *configured,
        *search.default,
    ):
        inventory.add(folder, deep=False)
    if located is not None:
        python.list_libraries(inventory, located)
    inventory.add_the_rest()
    return inventory
