"""Requirements of Python distributions that the target does not meet."""

import contextlib
import functools
import re
from dataclasses import dataclass

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import InvalidVersion, Version

from envcheck.core.facts.loading import EntryPoint, Probe, Problem
from envcheck.core.facts.python import Distribution, Python
from envcheck.core.formats.metadata import normalise
from envcheck.core.formats.sonames import stem
from envcheck.core.frameworks.registry import BY_PACKAGE, framework_of
from envcheck.core.version import numbers
from envcheck.model.case import Case, once_per_case


@dataclass(frozen=True)
class Unmet:
    owner: Distribution
    requirement: Requirement
    installed: Distribution | None

    @property
    def wanted(self) -> str:
        return f"{self.requirement.name}{self.requirement.specifier}"

    @property
    def has(self) -> str:
        return self.installed.version if self.installed else "none"

    def is_behind(self, entry: EntryPoint, problem: Problem) -> bool:
        """Whether a load stops at the very library, or framework, that the entry point's distribution requires."""
        library = re.sub("^lib|lt$", "", stem(problem.name).lower()).replace("cudart", "runtime")
        words = {library, *map(framework_of, problem.lacks)} - {""}
        name = normalise(self.requirement.name)
        is_about = name in words or (
            name.startswith("nvidia-") and bool(words & set(name.split("-")))
        )
        return is_about and entry.package in self.owner.modules

    def explains_import(self, case: Case, entry: EntryPoint) -> bool:
        """Whether this is what is wrong with an import."""
        probe = case.failed_probe(entry)
        return self.explains(probe) if probe else self.stops(entry)

    def stops(self, entry: EntryPoint) -> bool:
        """Whether an import fails for this. One that was not run to its end is judged from its files."""
        if entry.probe is not None and entry.probe.result not in ("driver", "slow"):
            return self.explains(entry.probe)
        name = normalise(self.requirement.name)
        if entry.package not in self.owner.modules or self.requirement.marker:
            return False
        if self.installed is None:
            return name in entry.lacking
        floors = (
            numbers(each.version)[:2]
            for each in self.requirement.specifier
            if each.operator == ">="
        )
        is_below = any(numbers(self.has)[:2] < floor for floor in floors)
        enforced = (
            BY_PACKAGE[entry.package].enforced.get(name) if entry.package in BY_PACKAGE else None
        )
        return enforced == "range" or (enforced == "floor" and is_below)

    def explains(self, probe: Probe) -> bool:
        """Whether an import stopped in, or for want of, what the requirement is about."""
        if probe.result in ("ok", "driver", "slow"):
            return False
        in_owner = _passes_through(probe.frames[-1:], self.owner)
        if self.installed is None:
            name = normalise(probe.missing_module.partition(".")[0])
            return bool(name) and (
                name == normalise(self.requirement.name)
                or (in_owner and name in normalise(self.requirement.name))
            )
        named = any(
            re.search(rf"\b{re.escape(module)}\b", probe.error) for module in self.installed.modules
        )
        return _passes_through(probe.frames, self.owner) and (
            named or _passes_through(probe.frames[-1:], self.installed)
        )


def _passes_through(frames: tuple[str, ...], distribution: Distribution) -> bool:
    return any(
        f"/{module}/" in frame or f"/{module}.py:" in frame
        for frame in frames
        for module in distribution.modules
    )


@once_per_case
def unmet_requirements(case: Case) -> list[Unmet]:
    """Within what the entry points and the matrix's packages require, and what a failed import went through."""
    python = case.facts.python
    if python is None:
        return []
    packages = {entry.package for entry in case.entry_points}
    frames = tuple(
        f for e in case.entry_points if e.probe and e.probe.result != "ok" for f in e.probe.frames
    )
    waiting = [
        (found, "")
        for found in python.distributions
        if found.active
        and (
            packages & set(found.modules)
            or case.matrix.packages.get(found.name)
            or _passes_through(frames, found)
        )
    ]
    markers = _markers(python, case.facts.system.machine)
    lacking = {name for entry in case.entry_points for name in entry.lacking}
    unmet: dict[tuple[str, str], Unmet] = {}
    queued = {(found.name, extra) for found, extra in waiting}
    active = {found.name: found for found in reversed(python.distributions) if found.active}
    for owner, extra in waiting:
        for requirement in _requirements(owner.requires, (*markers.items(), ("extra", extra))):
            installed = active.get(normalise(requirement.name))
            if normalise(requirement.name) in lacking or not _is_met(owner, requirement, installed):
                unmet.setdefault(
                    (owner.name, str(requirement)), Unmet(owner, requirement, installed)
                )
            for wanted in ("", *sorted(requirement.extras)) if installed else ():
                if installed and (installed.name, wanted) not in queued:
                    queued.add((installed.name, wanted))
                    waiting.append((installed, wanted))
    return list(unmet.values())


def _markers(python: Python, machine: str) -> dict[str, str]:
    version = python.version or "3"
    return {
        "python_version": ".".join(version.split(".")[:2]),
        "python_full_version": version,
        "implementation_version": version,
        "implementation_name": "cpython",
        "platform_python_implementation": "CPython",
        "platform_machine": machine,
        "platform_system": "Linux",
        "platform_release": "",
        "platform_version": "",
        "sys_platform": "linux",
        "os_name": "posix",
    }


@functools.lru_cache(
    maxsize=4096
)  # several rules ask, and a cluster's nodes have the same packages
def _requirements(
    texts: tuple[str, ...], markers: tuple[tuple[str, str], ...]
) -> tuple[Requirement, ...]:
    applying = []
    for text in texts:
        # pip refuses to install such metadata, and nothing reads it at run time.
        with contextlib.suppress(
            InvalidRequirement, InvalidVersion, UndefinedComparison, UndefinedEnvironmentName
        ):
            requirement = Requirement(text)
            if requirement.marker is None or requirement.marker.evaluate(dict(markers)):
                applying.append(requirement)
    return tuple(applying)


def _is_met(owner: Distribution, requirement: Requirement, installed: Distribution | None) -> bool:
    if installed is None:
        return (
            owner.installer != "pip"
        )  # conda and Debian name and split their packages in their own way
    try:
        version = Version(installed.version)
    except InvalidVersion:
        return True
    # Vendors build from a release's branch: 2.8.0a0+git7d205b2 stands for 2.8.0.
    return any(
        requirement.specifier.contains(each, prereleases=True)
        for each in (version, version.base_version)
    )
