"""Distributions that overwrote each other's libraries."""

import re
from collections.abc import Iterator

from envcheck.core.facts.python import Clobber
from envcheck.core.findings import Finding, Outcome, file_line, line
from envcheck.model.case import Case
from envcheck.model.wording import base, count, listed
from envcheck.rules.engine.define import finding, rule
from envcheck.rules.engine.tags import Tag
from envcheck.rules.loader.fault_findings import grouped, link_to_faults
from envcheck.rules.loader.faults import clobber_subject
from envcheck.rules.loader.symbols import lack


@rule("package-clobbered", tags=[Tag.INSTALLATION, Tag.LOADING])
def package_clobbered(case: Case) -> Iterator[Finding]:
    """Two distributions installed different libraries at the same path.

    Cause: pip lets the later install overwrite the earlier: NVIDIA's wheels for two CUDA majors, or a CPU
    and a GPU build. This fails if an entry point needs the one that lost, and warns otherwise.

    Fix: Uninstall both, then install only the one that is needed. Uninstalling one deletes the other's files.
    """
    clobbers = {
        clobber_subject(c): c for c in (case.facts.python.clobbers if case.facts.python else ())
    }
    groups = {group[0].subject: group for group in grouped(case, "package-clobbered")}
    for subject, clobber in clobbers.items():
        loser = next(
            (
                label
                for label in clobber.distributions
                if clobber.winner and label != clobber.winner
            ),
            None,
        )
        state = (
            f"{clobber.winner} overwrote {loser}"
            if loser
            else f"{listed(clobber.distributions)} overwrote each other"
        )
        evidence = [file_line("shared", path) for path in clobber.files[:6]]
        evidence += (
            [line("and", f"{len(clobber.files) - 6} more")] if len(clobber.files) > 6 else []
        )
        names = [label.partition(" ")[0] for label in clobber.distributions]
        victim = _needs_loser(case, clobber, loser) if loser else ""
        keep = (
            loser.replace(" ", "==")
            if loser and (victim or subject in groups)
            else "the one that is needed"
        )
        fix = f"Run pip uninstall {' '.join(names)}, then install {keep} alone."
        if subject in groups:
            first = groups[subject][0]
            cause = (
                lack(case, first)
                if first.problem.lacks
                else f"{first.effect}: {base(first.problem.consumer)} needs {first.problem.name}."
            )
            result = finding(
                subject, first.outcome, f"{cause} {state}.", evidence, fix, subjects=names
            )
            yield link_to_faults(case, result, groups[subject])
        else:
            message = f"{state} in {count(len(clobber.files), 'library', 'libraries')}{victim}."
            yield finding(
                subject,
                Outcome.FAIL if victim else Outcome.WARN,
                message,
                evidence,
                fix,
                subjects=names,
            )


def _needs_loser(case: Case, clobber: Clobber, loser: str) -> str:
    """Symbols resolve across CUDA majors, and a CPU build loads well, so the names must tell."""
    lost, won = loser.partition(" ")[0], (clobber.winner or "").partition(" ")[0]
    builds = case.builds
    for entry in case.of_kind("import"):
        if not {library.copy.path for library in entry.libraries} & set(clobber.files):
            continue
        major = (
            builds[entry.package].accelerator_version.partition(".")[0]
            if entry.package in builds
            else ""
        )
        if major and _cuda_major(lost) == major and _cuda_major(won) not in ("", major):
            return f", so {entry.label}, built for CUDA {major}, loads a build for CUDA {_cuda_major(won)}"
        if (
            re.search("-(gpu|rocm|cuda)", lost)
            and not re.search(r"-(gpu|rocm|cu)", won)
            and case.matrix.accelerator != "none"
        ):
            return f", so {entry.label} loads the build without GPU support"
    return ""


def _cuda_major(name: str) -> str:
    found = re.search(r"-cu(?:da)?(\d\d)x?$", name)
    return found.group(1) if found else ""
