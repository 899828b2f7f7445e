"""What a rule is given: the facts of one target, and the matrix that they are checked against."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar, cast

from envcheck.core.facts.builds import Build
from envcheck.core.facts.loading import EntryKind, EntryPoint, Probe
from envcheck.core.facts.target import Facts
from envcheck.core.frameworks.ecosystem import SSH_LAUNCHERS
from envcheck.core.frameworks.registry import BY_PACKAGE, STANDS_FOR
from envcheck.core.kinds import Stack, Tier
from envcheck.core.plan import TIERS
from envcheck.matrix import Host, Matrix

T = TypeVar("T")


@dataclass(frozen=True)
class Case:
    """One target's facts together with the matrix, and the queries that need both."""

    facts: Facts
    matrix: Matrix  # with every `when` that holds already applied
    asked_tier: Tier | None = None  # if the user named one

    @property
    def declared_imports(self) -> tuple[str, ...]:
        """The job's modules, and those that the matrix's `imports` stand for, each once."""
        modules = [STANDS_FOR.get(name, name) for name in self.matrix.imports]
        job = self.facts.job
        return tuple(dict.fromkeys([*job.imports, *job.native_imports, *modules]))

    @property
    def declared_packages(self) -> set[str]:
        """The declared packages that are not frameworks. All their extensions count."""
        packages = {name.partition(".")[0] for name in self.declared_imports}
        return packages - set(BY_PACKAGE)

    @cached_property
    def entry_points(self) -> list[EntryPoint]:
        """The entry points to judge.

        The facts may hold more: those of a `when` that does not hold, and ssh where nothing
        declared needs it.
        """
        entries = list(self.facts.entry_points)
        if not self._needs_ssh():
            entries = [entry for entry in entries if (entry.kind, entry.name) != ("command", "ssh")]

        # A package whose imports are all left out takes its extensions with it.
        imports = [entry for entry in entries if entry.kind == "import"]
        imported = {entry.package for entry in imports}
        wanted = {entry.package for entry in imports if self._is_wanted(entry)}
        left_out = imported - wanted

        return [
            entry for entry in entries if self._is_wanted(entry) and entry.package not in left_out
        ]

    @property
    def builds(self) -> dict[str, Build]:
        """What each installed framework was built for, by its package."""
        if self.facts.python is None:
            return {}
        return {build.framework: build for build in self.facts.python.builds}

    def hosts(self, stack: Stack) -> list[Host]:
        """Return the machines with NVIDIA (cuda) or AMD (rocm) GPUs that the target must work on.

        One that states only its runtime counts as NVIDIA's, since the runtimes differ only for
        that driver.
        """
        return [host for host in self.matrix.hosts.values() if (host.stack or "cuda") == stack]

    def declares(self, entry: EntryPoint) -> bool:
        """Return whether the user named an entry point, in the matrix or with --python."""
        if entry.kind == "interpreter":
            return self.facts.python is None or self.facts.python.chosen_by == "--python"
        if entry.kind == "import":
            return entry.name in self.declared_imports
        if entry.kind == "command":
            return entry.name in (*self.facts.job.programs, *self.matrix.commands)
        return False

    def relies_on(self, entry: EntryPoint) -> bool:
        """Return whether an entry point must work, as it is a framework's or is declared."""
        return entry.origin != "discovered" or self.declares(entry)

    def failed_probe(self, entry: EntryPoint) -> Probe | None:
        """Return the probe of an import that was really run and failed.

        Stopping because there is no GPU driver is a failure only if the job will have none either.
        """
        probe = entry.probe
        if probe is None or probe.result in ("ok", "slow"):
            return None
        if probe.result == "driver" and self.matrix.accelerator != "none":
            return None
        return probe

    def is_below_tier(self, tier: Tier) -> bool:
        """Return whether the facts were gathered at a lower tier than this one."""
        return TIERS.index(self.facts.tier) < TIERS.index(tier)

    def entries_of_kind(self, kind: EntryKind) -> list[EntryPoint]:
        """Return the entry points of one kind."""
        return [entry for entry in self.entry_points if entry.kind == kind]

    def entries_loaded_before(self, entry: EntryPoint) -> list[EntryPoint]:
        """Return the entry points whose libraries are already in this one's process."""
        if entry.kind in ("command", "interpreter"):
            return []

        if entry.after not in self._loaded_before:
            imports = [
                other for other in self.entries_of_kind("import") if other.name in entry.after
            ]
            self._loaded_before[entry.after] = self.entries_of_kind("interpreter") + imports

        return list(self._loaded_before[entry.after])

    @cached_property
    def analyses(self) -> dict[object, object]:
        """The results of the functions under `once_per_case`."""
        return {}

    @cached_property
    def _loaded_before(self) -> dict[tuple[str, ...], list[EntryPoint]]:
        """The results of `entries_loaded_before`, by `EntryPoint.after`."""
        return {}

    def _needs_ssh(self) -> bool:
        return any(name in self.matrix.commands for name in ("ssh", *SSH_LAUNCHERS))

    def _is_wanted(self, entry: EntryPoint) -> bool:
        """Return False for an entry point that only a `when` that does not hold asked for."""
        return entry.origin != "declared" or self.declares(entry)


def once_per_case(analyze: Callable[[Case], T]) -> Callable[[Case], T]:
    """Make an analysis that several rules share run once for each case.

    Callers must not change its result.
    """

    @functools.wraps(analyze)
    def cached(case: Case) -> T:
        if analyze not in case.analyses:
            case.analyses[analyze] = analyze(case)
        return cast(T, case.analyses[analyze])

    return cached
