"""Python distributions that do not fit together."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import InvalidVersion, Version

from envcheck.core.facts import Distribution, EntryPoint, Probe, Python
from envcheck.core.findings import Finding, Outcome
from envcheck.core.formats.metadata import normalise
from envcheck.core.knowledge.frameworks import NUMPY_ABI
from envcheck.rules.case import Case
from envcheck.rules.registry import finding, rule
from envcheck.rules.wording import line, listed


@dataclass(frozen=True)
class Unmet:
    owner: Distribution
    requirement: Requirement
    installed: Distribution | None

    @property
    def wanted(self) -> str:
        return f"{self.requirement.name}{self.requirement.specifier}"

    def explains(self, probe: Probe) -> bool:
        """Whether an import stopped in, or for want of, what the requirement is about."""
        if probe.result in ("ok", "driver"):
            return False
        in_owner = _passes_through(probe.frames[-1:], self.owner)
        if self.installed is None:
            name = normalise(probe.missing_module.partition(".")[0])
            return bool(name) and (
                name == normalise(self.requirement.name) or (in_owner and name in normalise(self.requirement.name))
            )
        named = any(re.search(rf"\b{re.escape(module)}\b", probe.error) for module in self.installed.modules)
        return _passes_through(probe.frames, self.owner) and (
            named or _passes_through(probe.frames[-1:], self.installed)
        )


def _passes_through(frames: tuple[str, ...], distribution: Distribution) -> bool:
    return any(
        f"/{module}/" in frame or f"/{module}.py:" in frame for frame in frames for module in distribution.modules
    )


def unmet_requirements(case: Case) -> list[Unmet]:
    """Within what the entry points and the matrix's packages require, and what a failed import went through."""
    python = case.facts.python
    if python is None:
        return []
    packages = {entry.package for entry in case.entry_points}
    frames = tuple(f for e in case.entry_points if e.probe and e.probe.result != "ok" for f in e.probe.frames)
    waiting = [
        (found, "")
        for found in python.distributions
        if found.active
        and (packages & set(found.modules) or case.matrix.packages.get(found.name) or _passes_through(frames, found))
    ]
    markers = _markers(python, case.facts.system.machine)
    unmet: dict[tuple[str, str], Unmet] = {}
    for owner, extra in waiting:
        for requirement in _requirements(owner, {**markers, "extra": extra}):
            installed = python.distribution(normalise(requirement.name))
            if not _is_met(owner, requirement, installed):
                unmet.setdefault((owner.name, str(requirement)), Unmet(owner, requirement, installed))
            for wanted in ("", *sorted(requirement.extras)) if installed else ():
                waiting += [(installed, wanted)] if installed and (installed, wanted) not in waiting else []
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


def _requirements(owner: Distribution, markers: dict[str, str]) -> Iterator[Requirement]:
    for text in owner.requires:
        try:
            requirement = Requirement(text)
            if requirement.marker is None or requirement.marker.evaluate(markers):
                yield requirement
        except (InvalidRequirement, InvalidVersion, UndefinedComparison, UndefinedEnvironmentName):
            continue  # pip refuses to install such metadata, and nothing reads it at run time


def _is_met(owner: Distribution, requirement: Requirement, installed: Distribution | None) -> bool:
    if installed is None:
        return owner.installer != "pip"  # conda and Debian name and split their packages in their own way
    try:
        version = Version(installed.version)
    except InvalidVersion:
        return True
    # Vendors build from a release's branch: 2.8.0a0+git7d205b2 stands for 2.8.0.
    return any(requirement.specifier.contains(each, prereleases=True) for each in (version, version.base_version))


@rule("python-requirement")
def python_requirement(case: Case) -> Iterator[Finding]:
    """A Python distribution's requirement is not met.

    Cause: A later install replaced or removed what an earlier one needs. Only what the entry points and the
    matrix's packages depend on is judged. Working images often have such conflicts, so this fails only when
    an import fails because of one.

    Fix: Install versions that fit together, best in one `pip install`.
    """
    by_owner: dict[str, list[Unmet]] = {}
    for unmet in unmet_requirements(case):
        by_owner.setdefault(unmet.owner.name, []).append(unmet)
    for name, group in by_owner.items():
        broken = [(u, e) for u in group for e in case.of_kind("import") if e.probe and u.explains(e.probe)]
        first = broken[0][0] if broken else group[0]
        there = f"{first.installed.version} is installed" if first.installed else "it is not installed"
        message = f"{name} {first.owner.version} requires {first.wanted}, but {there}."
        evidence = [
            line("requires", f"{u.wanted}, has {u.installed.version if u.installed else 'none'}") for u in group
        ]
        evidence += [line("error", entry.probe.error) for _, entry in broken[:1] if entry.probe]
        wanted = " ".join(f"'{unmet.wanted}'" for unmet in group)
        fix = f"Run pip install {wanted}, or install a {name} that fits what is there."
        if broken:
            message = f"{listed(list(dict.fromkeys(entry.label for _, entry in broken)))} fails: {message}"
        fails = any(entry.origin != "discovered" or case.declares(entry) for _, entry in broken)
        yield finding(name, Outcome.FAIL if fails else Outcome.WARN, message, evidence, fix)


def numpy_complaint(case: Case, entry: EntryPoint) -> str:
    """What shows that an import has code for another NumPy; empty if nothing does."""
    probe, python = entry.probe, case.facts.python
    if python is None or python.distribution("numpy") is None:
        return ""
    if probe is None or probe.result == "driver":
        return next((f"{path} was compiled against NumPy 1" for path in entry.numpy1), "")
    said = (text.strip() for text in f"{probe.error}\n{probe.stderr}".splitlines() if NUMPY_ABI.search(text))
    answer = probe.answers.get("numpy", "")
    return next(said, answer if re.match(r"error: .*\bnumpy\b(?!')", answer, re.I) else "")


@rule("numpy-abi")
def numpy_abi(case: Case) -> Iterator[Finding]:
    """A module was compiled for another NumPy than the one installed.

    Cause: Modules built against NumPy 1 do not work with NumPy 2, and few of them say so in their metadata.
    Some print a warning, finish the import, and fail at the first array.

    Fix: Install `numpy<2`, or upgrade the module.
    """
    affected = {entry.label: said for entry in case.of_kind("import") if (said := numpy_complaint(case, entry))}
    numpy = case.facts.python.distribution("numpy") if case.facts.python else None
    if affected and numpy:
        message = f"{listed(list(affected))} loads code that was compiled for another NumPy than {numpy.version}."
        other = "a newer numpy" if numpy.version.startswith("1.") else "'numpy<2'"
        fix = f"Install {other}, or a build of the module for NumPy {numpy.version}."
        yield finding(
            "numpy",
            Outcome.FAIL,
            message,
            [line("cause", said) for said in dict.fromkeys(affected.values())],
            fix,
        )
