"""Python distributions that do not fit together."""

import re
from collections.abc import Iterator

from packaging.utils import canonicalize_name

from envcheck.core.facts.loading import EntryPoint
from envcheck.core.findings import Finding, Outcome, line
from envcheck.core.frameworks.ecosystem import NUMPY_ABI
from envcheck.model.case import Case
from envcheck.model.unmet_requirements import Unmet, unmet_requirements
from envcheck.model.wording import listed
from envcheck.rules.engine.define import finding, rule
from envcheck.rules.engine.tags import Tag
from envcheck.rules.loader.faults import faults


@rule("python-requirement", tags=[Tag.INSTALLATION, Tag.IMPORTS])
def python_requirement(case: Case) -> Iterator[Finding]:
    """A Python distribution's requirement is not met.

    Cause: A later install replaced or removed what an earlier one needs. Only what the entry points and the
    matrix's packages depend on is judged. Working images often have such conflicts, so this fails only when
    an import fails because of one. At tier `static` that is known of a package that is gone and is imported without
    condition, of JAX's jaxlib, and of a protobuf that is too old for TensorFlow.

    Fix: Install versions that fit together, best in one `pip install`.
    """
    by_owner: dict[str, list[Unmet]] = {}
    failing = [fault for fault in faults(case) if fault.outcome is Outcome.FAIL]
    for unmet in unmet_requirements(case):
        if not any(
            unmet.is_behind(fault.entry, fault.problem) for fault in failing
        ):  # which then names it
            by_owner.setdefault(unmet.owner.name, []).append(unmet)
    for name, group in by_owner.items():
        broken = [(u, e) for u in group for e in case.of_kind("import") if u.stops(e)]
        first = broken[0][0] if broken else group[0]
        there = (
            f"{first.installed.version} is installed" if first.installed else "it is not installed"
        )
        message = f"{name} {first.owner.version} requires {first.wanted}, but {there}."
        evidence = [line("requires", f"{u.wanted}, has {u.has}") for u in group]
        evidence += [line("error", entry.probe.error) for _, entry in broken[:1] if entry.probe]
        wanted = " ".join(f"'{unmet.wanted}'" for unmet in group)
        fix = f"Run pip install {wanted}, or install a {name} that fits what is there."
        if broken:
            verb = "fails" if broken[0][1].probe else "will fail"
            message = f"{listed(list(dict.fromkeys(entry.label for _, entry in broken)))} {verb}: {message}"
        fails = any(case.relies_on(entry) for _, entry in broken)
        explained = [
            e.label for u in group for e in case.of_kind("import") if u.explains_import(case, e)
        ]
        outcome = Outcome.FAIL if fails else Outcome.WARN
        packages = [canonicalize_name(unmet.requirement.name) for unmet in group]
        yield finding(name, outcome, message, evidence, fix, explains=explained, packages=packages)


def _numpy_complaint(case: Case, entry: EntryPoint) -> str:
    """What shows that an import has code for another NumPy; empty if nothing does."""
    probe, python = entry.probe, case.facts.python
    if python is None or python.distribution("numpy") is None:
        return ""
    if probe is None or probe.result in ("driver", "slow"):
        return next((f"{path} was compiled against NumPy 1" for path in entry.numpy1), "")
    said = (
        text.strip()
        for text in f"{probe.error}\n{probe.stderr}".splitlines()
        if NUMPY_ABI.search(text)
    )
    answer = probe.answers.get("numpy", "")
    return next(said, answer if re.match(r"error: .*\bnumpy\b(?!')", answer, re.I) else "")


@rule("numpy-abi", tags=[Tag.IMPORTS])
def numpy_abi(case: Case) -> Iterator[Finding]:
    """A module was compiled for another NumPy than the one installed.

    Cause: Modules built against NumPy 1 do not work with NumPy 2, and few of them say so in their metadata.
    Some print a warning, finish the import, and fail at the first array.

    Fix: Install `numpy<2`, or upgrade the module.
    """
    affected = {
        entry.label: said
        for entry in case.of_kind("import")
        if (said := _numpy_complaint(case, entry))
    }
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
            explains=affected,
            paths=[path for entry in case.of_kind("import") for path in entry.numpy1],
        )
