"""How much the job needs each installed Python package."""

from __future__ import annotations

import re
from typing import Iterable, Iterator

from envcheck.core.facts.loading import Need
from envcheck.core.facts.python import Distribution
from envcheck.core.formats.metadata import normalise_name
from envcheck.core.frameworks.ecosystem import VENDOR_PACKAGE
from envcheck.core.frameworks.registry import EXTENSION_HOSTS
from envcheck.core.python.environment import PythonEnvironment
from envcheck.core.reach.requirements import RequirementGraph, has_unmet_requirement
from envcheck.core.reach.sources import list_sources, make_import_pattern, search_sources

# The start of a group's name in entry_points.txt, such as "vllm" in [vllm.general_plugins]
_PLUGIN_GROUP = re.compile(r"^\[([A-Za-z0-9]+(?:_[A-Za-z0-9]+)*?)(?:[._]plugins?)?[.\]]", re.M)


class PackageReach:
    """Sorts the distributions of one interpreter by `Need`.

    The job's imports and the declared ones are the start, and requirements lead on from there.
    Imports are not followed inside installed packages, since those load much of their code by name.
    """

    def __init__(
        self, environment: PythonEnvironment, stated: Iterable[str], gpu_modules: list[str]
    ) -> None:
        """`stated` are the job's and the declared imports. `gpu_modules` have GPU or MPI code."""
        self._environment = environment
        self._context = environment.context
        self._distributions = {item.name: item for item in environment.distributions.active}
        self._graph = RequirementGraph(environment.distributions.active)
        self._gpu_modules = gpu_modules
        self._stated_packages = {name.partition(".")[0] for name in stated}

        job = self._context.job
        self._direct = self._find_owners(stated)
        self._required = self._graph.find_required(self._direct)
        self.roots = self._direct | self._find_owners(job.optional_imports)
        self._optional = self._graph.find_required(self.roots, with_extras=True)

        # A server of notebooks reaches no GPU code by itself, and so says nothing about the work.
        started = self._find_owners([*job.imports, *job.application])
        by_job = self._graph.find_required(started, with_extras=True)
        self.is_followed = job.is_application_read or self._has_gpu_code(by_job)

        if self.is_followed:
            self._add_what_may_be_loaded_by_name()
        else:
            self._add_all_gpu_code()

    @property
    def has_gpu_code(self) -> bool:
        """Whether the job may reach any package with GPU or MPI code."""
        return self._has_gpu_code(self._optional)

    def find_need(self, module: str) -> Need:
        """Return how much the job needs the package of a module."""
        owners = set(self._graph.find_owners(module))
        if owners.isdisjoint(self._optional):
            return "none"
        if owners.isdisjoint(self._required) or self._is_side_package(module, owners):
            return "optional"
        return "required" if owners.isdisjoint(self._direct) else "direct"

    def find_distribution_need(self, name: str) -> Need:
        """Return how much the job needs a distribution."""
        if name in self._direct:
            return "direct"
        if name in self._required:
            return "required"
        return "optional" if name in self._optional else "none"

    def is_required_by_another(self, name: str) -> bool:
        """Return whether a distribution may be there only because another requires it."""
        return self._graph.is_required(name)

    def is_built_on(self, name: str, packages: Iterable[str]) -> bool:
        """Return whether a distribution requires one of these top-level packages."""
        return not self._graph.find_required([name]).isdisjoint(self._find_owners(packages))

    def list_gpu_distributions(self) -> list[Distribution]:
        """Return those that have GPU code or are built on some, but for the vendors' own."""
        with_gpu_code = self._find_owners(self._gpu_modules) | self._graph.named_for_gpu
        users = self._graph.find_users(with_gpu_code)
        return [
            distribution
            for name, distribution in self._distributions.items()
            if name in users and not VENDOR_PACKAGE.fullmatch(name)
        ]

    def list_doubtful(self) -> list[Distribution]:
        """Return those that stand for a job which is not followed, and that lack a requirement."""
        if self.is_followed:
            return []

        return [
            distribution
            for name, distribution in self._distributions.items()
            if name in self._direct
            and distribution.installer == "pip"
            and has_unmet_requirement(distribution, self._distributions)
        ]

    def list_sources(self, without: Iterable[str] = ()) -> Iterator[str]:
        """Yield the sources that the job may run, but for those of some top-level packages."""
        return self._list_sources_of(self._optional, without)

    def list_main_sources(self) -> Iterator[str]:
        """Yield the sources that the job surely has a use for. With no job to follow, yield all."""
        if self.is_followed:
            return self._list_sources_of(self._graph.find_required(self.roots))
        return self._list_sources_of(set(self._distributions))

    def _list_sources_of(
        self, distributions: set[str], without: Iterable[str] = ()
    ) -> Iterator[str]:
        yield from self._context.job.sources

        # The large frameworks name nearly every package in some corner.
        skipped = {*without, *(framework.package for framework in EXTENSION_HOSTS)}

        for package in sorted(self._list_packages(distributions) - skipped):
            module = self._environment.importer.find(package)
            if module is not None and not module.is_extension:
                yield from list_sources(self._context, module.directories or [module.path])

    def _add_all_gpu_code(self) -> None:
        """Take all GPU and MPI code as the job, unless the declared imports have some."""
        with_gpu_code = self._find_owners(self._gpu_modules)

        if not self.has_gpu_code:
            named = {
                name for name in self._graph.named_for_gpu if not VENDOR_PACKAGE.fullmatch(name)
            }
            users = self._graph.find_users(with_gpu_code | named)
            self.roots |= users
            self._direct |= {name for name in users if not self._graph.is_required(name)}
            self._required |= self._graph.find_required(users)

        self._optional |= self._graph.find_required(self.roots | with_gpu_code, with_extras=True)

    def _add_what_may_be_loaded_by_name(self) -> None:
        """Add the GPU packages that reached code names, or that register with it as plugins."""
        unreached = [
            module
            for module in self._gpu_modules
            if self._optional.isdisjoint(self._graph.find_owners(module))
        ]
        if not unreached:
            return

        patterns = {module: make_import_pattern(module) for module in unreached}
        named = search_sources(self._context, self.list_sources(), patterns)

        hosts = self._list_packages(self._optional)
        plugins = [name for name in self._find_owners(unreached) if self._is_plugin(name, hosts)]

        new_roots = self._find_owners(named).union(plugins)
        self._optional |= self._graph.find_required(new_roots, with_extras=True)

    def _is_plugin(self, name: str, hosts: set[str]) -> bool:
        """Return whether a distribution has an entry point in a group of one of these packages."""
        if name not in self._distributions:
            return False

        with self._context.gap_on_error("versions"):
            path = f"{self._distributions[name].location}/entry_points.txt"
            groups = _PLUGIN_GROUP.findall(self._context.tree.text(path) or "")
            return not hosts.isdisjoint(groups)
        return True

    def _is_side_package(self, module: str, owners: set[str]) -> bool:
        """Return whether a package only comes with the one that its distribution is named for."""
        package = module.partition(".")[0]
        if package in self._stated_packages or normalise_name(package) in owners:
            return False
        if self._environment.importer.find_package_directory(package) is None:
            return False  # an extension at the top level serves the main package

        siblings = map(normalise_name, self._environment.find_siblings(package))
        return not owners.isdisjoint(siblings)

    def _has_gpu_code(self, distributions: set[str]) -> bool:
        return not distributions.isdisjoint(self._find_owners(self._gpu_modules))

    def _find_owners(self, modules: Iterable[str]) -> set[str]:
        return {owner for module in modules for owner in self._graph.find_owners(module)}

    def _list_packages(self, distributions: set[str]) -> set[str]:
        packages: set[str] = set()
        for name in distributions:
            distribution = self._distributions.get(name)
            packages.update(distribution.modules if distribution else [name])

        return packages
