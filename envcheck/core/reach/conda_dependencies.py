"""Finds the dependencies of the job's conda packages that their environment does not meet."""

from __future__ import annotations

import re
from typing import Iterable, Iterator

from envcheck.core.facts.reach import CondaDependency
from envcheck.core.reach.conda import CondaPackage, get_spec_name
from envcheck.core.version import version_numbers

_NUMERIC = re.compile(r"\d+(\.\d+)*")
# A clause of a version's spec, such as ">=1.2", "<2.0a0" or "1.2.*". Any other is taken to hold.
_CLAUSE = re.compile(r"(?P<operator>>=|<|==?|)(?P<version>\d+(?:\.\d+)*?)(?:(?:\.0)?a0|\.?\*)?")


def find_unmet_dependencies(
    installed: list[CondaPackage], start: Iterable[CondaPackage]
) -> Iterator[CondaDependency]:
    """Yield what these packages, and all that they depend on, lack."""
    by_name = {(item.prefix, item.package.name): item for item in installed}
    reached = list(start)
    seen = set(reached)

    for owner in reached:
        label = f"{owner.package.name} {owner.package.version}"

        for spec in owner.specs:
            name = get_spec_name(spec)
            if name.startswith("__"):  # a virtual package, which stands for the host
                continue

            dependency = by_name.get((owner.prefix, name))
            if dependency is None:
                yield CondaDependency(owner.prefix, label, wanted=spec)
                continue

            version = dependency.package.version
            if not is_version_accepted(spec[len(name) :], version):
                yield CondaDependency(owner.prefix, label, wanted=spec, installed=version)
            if dependency not in seen:
                seen.add(dependency)
                reached.append(dependency)


def is_version_accepted(constraint: str, version: str) -> bool:
    """Return whether a version meets what follows the name in a spec, as far as numbers tell."""
    words = constraint.split()
    if not words or not _NUMERIC.fullmatch(version):
        return True

    numbers = version_numbers(version)
    alternatives = words[0].split("|")
    return any(all(_holds(part, numbers) for part in text.split(",")) for text in alternatives)


def _holds(clause: str, installed: tuple[int, ...]) -> bool:
    match = _CLAUSE.fullmatch(clause)
    if match is None:
        return True

    bound = version_numbers(match["version"])
    comparable = (*installed, *[0] * len(bound))[: len(bound)]

    if match["operator"] == ">=":
        return comparable >= bound
    if match["operator"] == "<":
        return comparable < bound
    return comparable == bound
