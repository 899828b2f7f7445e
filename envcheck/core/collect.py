"""The collector, which reads a target and returns its facts. It judges nothing."""

from __future__ import annotations

import os
import posixpath
from dataclasses import replace
from functools import partial
from typing import Callable, TypeVar

from envcheck.core.components.packages import Packages
from envcheck.core.components.versions import VersionReader
from envcheck.core.context import TargetContext
from envcheck.core.facts.kernels import Kernels
from envcheck.core.facts.loading import EntryPoint
from envcheck.core.facts.mpi import Mpi
from envcheck.core.facts.target import Facts, GapTopic, Settings, System
from envcheck.core.filesystem import FileSystem
from envcheck.core.job.follow import check_user_access, finish_job, read_application, start_job
from envcheck.core.job.steps import Route
from envcheck.core.loader import search_path
from envcheck.core.loader.diagnosis import LoadErrorAnalyzer
from envcheck.core.loader.inventory import Inventory
from envcheck.core.plan import Launch, Plan
from envcheck.core.python import stack as python
from envcheck.core.python.other_pythons import examine_other_pythons
from envcheck.core.reach.native import add_native_code
from envcheck.core.subjects.apptainer.collector import collect_apptainer
from envcheck.core.subjects.checks import collect_checks
from envcheck.core.subjects.collectives.collector import collect_collectives
from envcheck.core.subjects.collectives.frameworks import HeadStart
from envcheck.core.subjects.collectives.mpi import with_observed_transfers
from envcheck.core.subjects.compilers.collector import collect_compilers
from envcheck.core.subjects.components.collector import ComponentFinder, read_os_release
from envcheck.core.subjects.context import CollectorContext
from envcheck.core.subjects.device.collector import collect_device
from envcheck.core.subjects.files import search_files
from envcheck.core.subjects.kernels.collector import collect_kernels
from envcheck.core.subjects.modules.collector import collect_modules
from envcheck.core.subjects.mpi.collector import collect_mpi
from envcheck.core.subjects.node.collector import collect_node
from envcheck.core.subjects.nvidia.collector import collect_nvidia
from envcheck.core.subjects.packaging import collect_packaging
from envcheck.core.subjects.rdma.collector import collect_rdma
from envcheck.core.subjects.rocm.collector import collect_rocm
from envcheck.core.subjects.settings import collect_settings
from envcheck.core.variables import kept_variables, without_secrets

T = TypeVar("T")


def collect(tree: FileSystem, launch: Launch, plan: Plan, progress: Callable[[str], None]) -> Facts:
    """Return the facts of a target. `progress` is called with a few words for each step."""
    context, activation, route = start_job(tree, launch, plan, progress)
    image = launch
    launch = context.launch

    facts = _examine_target(context, route)
    check_user_access(context, route, facts.entry_points)

    facts = replace(
        facts,
        tier=plan.tier,
        env=kept_variables(launch.env, plan.variables),
        variables=plan.variables,
        activation=activation,
        job=finish_job(context),
    )
    facts = replace(facts, packaging=collect_packaging(context, image, route, facts))
    return without_secrets(facts, _without_package_names(launch.env, facts))


def _examine_target(context: TargetContext, route: Route) -> Facts:
    packages = Packages(context)
    located_python = python.locate(context)
    ld_conf_dirs = search_path.read_configured_directories(context)
    inventory = _list_libraries(context, located_python, ld_conf_dirs)
    analyzer = LoadErrorAnalyzer(context, inventory, ld_conf_dirs)

    head_start = HeadStart()
    if located_python is None:
        stack = python.examine_without_python(context, analyzer)
    else:
        read_application(
            context,
            route,
            python=located_python.python,
            path=located_python.path,
            other_sites=list(inventory.site_directories),
        )
        stack = python.examine(
            context=context,
            inventory=inventory,
            packages=packages,
            analyzer=analyzer,
            located=located_python,
            beside_imports=head_start.during_imports,
        )
        problems = (*context.job.problems, *stack.statement_problems)
        context.job = replace(context.job, problems=problems)

    stack, other_python = examine_other_pythons(
        context=context,
        inventory=inventory,
        packages=packages,
        configured=ld_conf_dirs,
        job=stack,
        beside_imports=head_start.during_imports,
    )

    entries, reach = add_native_code(context, inventory, packages, stack)
    collector = CollectorContext(
        context=context,
        inventory=inventory,
        packages=packages,
        analyzer=stack.analyzer,
        versions=VersionReader(context, packages, stack.claims, stack.library_versions),
        default_simulation=stack.simulation,
        python_environment=stack.environment,
        entries=entries,
        files=search_files(context.tree, context.plan.files),
        package_reach=stack.package_reach,
    )
    subjects = _collect_subjects(collector, head_start)

    context.progress("reading versions")
    search = stack.simulation.process.search
    search_path_facts = search_path.examine_search_path(
        context=context,
        search=search,
        configured=ld_conf_dirs,
        used=_list_used_directories(entries),
        ignored_preloads=stack.simulation.ignored_preloads,
    )
    components = ComponentFinder(collector).find_all(stack.python, stack.version_evidence)
    system = _describe_system(context, _find_machine(context, entries))

    return replace(
        subjects,
        system=system,
        search_path=search_path_facts,
        python=stack.python,
        other_python=other_python,
        entry_points=tuple(entries),
        reach=reach,
        files=collector.files,
        rehearsal=stack.rehearsal,
        components=components,
        gaps=tuple(context.gaps),
        figures=tuple(collector.measurements),
    )


def _collect_subjects(collector: CollectorContext, head_start: HeadStart) -> Facts:
    """Return facts that hold only the subjects, such as MPI and RDMA.

    A subject that cannot be read is None, and a gap says why.
    """

    def try_collect(topic: GapTopic, collect_subject: Callable[[CollectorContext], T]) -> T | None:
        with collector.context.gap_on_error(topic, topic):
            return collect_subject(collector)
        return None

    settings = try_collect("settings", collect_settings)
    tools = try_collect("tools", collect_compilers)
    nvidia = try_collect("nvidia", collect_nvidia)
    modules = try_collect("modules", collect_modules)
    mpi = try_collect("mpi", collect_mpi)
    rdma = try_collect("rdma", collect_rdma)
    rocm = try_collect("rocm", collect_rocm)
    device = try_collect("device", collect_device)  # after ROCm, which may add an entry point
    node = try_collect("node", partial(collect_node, nvidia=nvidia, rocm=rocm))
    kernels = try_collect("kernels", collect_kernels)

    collectives = try_collect(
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
        apptainer=try_collect("apptainer", collect_apptainer),
        checks=try_collect("checks", collect_checks) or (),
    )


def _list_libraries(
    context: TargetContext,
    located_python: python.LocatedPython | None,
    ld_conf_dirs: tuple[str, ...],
) -> Inventory:
    context.progress("listing libraries")
    inventory = Inventory(context)

    search = context.search_for(located_python.python.binary if located_python else None)
    library_path = [directory.path for directory in search.library_path()]
    for directory in (*library_path, *ld_conf_dirs, *search.default_directories):
        inventory.add(directory, deep=False)

    if located_python is not None:
        python.add_to_inventory(inventory, located_python)

    inventory.add_remaining_directories()
    return inventory


def _list_used_directories(entries: list[EntryPoint]) -> list[str]:
    """Return the directories from which these entry points load a library."""
    directories = set()
    for entry in entries:
        for library in entry.libraries:
            directories.add(posixpath.dirname(library.copy.path))

    return sorted(directories)


def _find_machine(context: TargetContext, entries: list[EntryPoint]) -> str:
    """Return the CPU that the target's programs are built for, or "" if none shows it."""
    programs = [entry.path for entry in entries if entry.path]
    loader = context.search_for(None).loader

    binary = loader or next(filter(None, map(context.binaries.get, ["/bin/sh", *programs])), None)
    return binary.machine if binary else ""


def _describe_system(context: TargetContext, machine: str) -> System:
    launch = context.launch
    _, os_release = read_os_release(context)

    return System(
        kind=launch.kind,
        machine=machine,
        os=os_release.get("PRETTY_NAME", ""),
        user=launch.user,
        workdir=launch.workdir,
        hostname=launch.hostname or os.uname().nodename,
        is_enroot_image=launch.is_enroot_image,
    )


def _without_package_names(env: dict[str, str], facts: Facts) -> dict[str, str]:
    """Return the variables whose value is not the name or version of an installed package.

    Rules need to read those, so they must not be hidden as the secret of, say, a CACHE_KEY.
    """
    public_values = set()
    if facts.python:
        for distribution in facts.python.distributions:
            public_values.add(distribution.name)
            public_values.add(distribution.version)

    return {name: value for name, value in env.items() if value not in public_values}
