"""What a rule is given."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar, cast

from envcheck.core.facts.loading import EntryKind, EntryPoint, Probe
from envcheck.core.facts.python import Build
from envcheck.core.facts.target import Facts
from envcheck.core.frameworks.ecosystem import THROUGH_SSH
from envcheck.core.frameworks.registry import BY_PACKAGE, STANDS_FOR
from envcheck.core.kinds import Stack, Tier
from envcheck.core.plan import TIERS
from envcheck.matrix import Host, Matrix

T = TypeVar("T")


@dataclass(frozen=True)
class Case:
    facts: Facts
    matrix: Matrix  # with every `when` that holds already applied
    asked_tier: Tier | None = None  # if the user named one

    @property
    def declared_imports(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(STANDS_FOR.get(name, name) for name in self.matrix.imports))

    @property
    def own_packages(self) -> set[str]:
        """Those of the declared imports that are no framework. All their extensions count."""
        return {name.partition(".")[0] for name in self.declared_imports} - set(BY_PACKAGE)

    @cached_property
    def entry_points(self) -> list[EntryPoint]:
        """Without those that only a `when` that does not hold asked for, and ssh if nothing declared needs it."""
        needs_ssh = any(name in self.matrix.commands for name in ("ssh", *THROUGH_SSH))
        entries = [
            e
            for e in self.facts.entry_points
            if needs_ssh or e.name != "ssh" or e.kind != "command"
        ]
        unasked = {e.package for e in entries if e.kind == "import"} - {
            e.package
            for e in entries
            if e.kind == "import" and (e.origin != "declared" or self.declares(e))
        }
        return [
            entry
            for entry in entries
            if (entry.origin != "declared" or self.declares(entry)) and entry.package not in unasked
        ]

    @property
    def builds(self) -> dict[str, Build]:
        return (
            {build.framework: build for build in self.facts.python.builds}
            if self.facts.python
            else {}
        )

    def hosts(self, stack: Stack) -> list[Host]:
        """The machines with NVIDIA (cuda) or AMD (rocm) GPUs that the target must work on.

        One that states only its runtime counts as NVIDIA's, since the runtimes differ only for that driver.
        """
        return [host for host in self.matrix.hosts.values() if (host.stack or "cuda") == stack]

    def declares(self, entry: EntryPoint) -> bool:
        if entry.kind == "interpreter":
            return self.facts.python is None or self.facts.python.chosen_by == "--python"
        named = {"import": self.declared_imports, "command": self.matrix.commands}
        return entry.name in named.get(entry.kind, ())

    def relies_on(self, entry: EntryPoint) -> bool:
        """Whether it must work: it is a framework's own or declared, and not merely discovered."""
        return entry.origin != "discovered" or self.declares(entry)

    def failed_probe(self, entry: EntryPoint) -> Probe | None:
        """Return the probe of an import that was really run and failed. To lack a GPU driver is to fail only if
        the job will have none either."""
        probe = entry.probe
        if probe is None or probe.result in ("ok", "slow"):
            return None
        if probe.result == "driver" and self.matrix.accelerator != "none":
            return None
        return probe

    def leaves_out(self, tier: Tier) -> bool:
        """Return whether the facts were gathered at a lower tier than this one."""
        return TIERS.index(self.facts.tier) < TIERS.index(tier)

    def of_kind(self, kind: EntryKind) -> list[EntryPoint]:
        return [entry for entry in self.entry_points if entry.kind == kind]

    def before(self, entry: EntryPoint) -> list[EntryPoint]:
        """The entry points whose libraries are already in this one's process."""
        if entry.kind in ("command", "interpreter"):
            return []
        if entry.after not in self._before:
            imports = [e for e in self.of_kind("import") if e.name in entry.after]
            self._before[entry.after] = self.of_kind("interpreter") + imports
        return list(self._before[entry.after])

    @cached_property
    def analyses(self) -> dict[object, object]:
        """The results of the functions under `once_per_case`."""
        return {}

    @cached_property
    def _before(self) -> dict[tuple[str, ...], list[EntryPoint]]:
        return {}


def once_per_case(analyze: Callable[[Case], T]) -> Callable[[Case], T]:
    """Make an analysis that several rules share run once for each case. Its result must not be changed."""

    @functools.wraps(analyze)
    def cached(case: Case) -> T:
        if analyze not in case.analyses:
            case.analyses[analyze] = analyze(case)
        return cast(T, case.analyses[analyze])

    return cached
