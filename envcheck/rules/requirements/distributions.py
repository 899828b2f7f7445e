"""`[packages]`: the versions of Python distributions."""

from collections.abc import Iterator
from functools import partial

from envcheck.core.facts.python import Distribution
from envcheck.core.facts.target import Facts
from envcheck.core.findings import Evidence, Finding, file_line, line
from envcheck.core.version import Range
from envcheck.model.case import Case
from envcheck.model.components import LOOK_AGAIN
from envcheck.rules.engine.define import rule
from envcheck.rules.engine.tags import Tag
from envcheck.rules.engine.uncertain_env import PYTHON_VARIABLES, failures_rest_on
from envcheck.rules.requirements.answers import Answer, demand, per_name, titled_range


@rule("package-version", tags=[Tag.VERSIONS], rests_on=failures_rest_on(*PYTHON_VARIABLES))
def package_version(case: Case) -> Iterator[Finding]:
    """A Python distribution under [packages] has the version that the matrix asks for.

    Cause: The copy that comes first on the job's sys.path is outside the range, missing, or there although it
    must be absent.

    Fix: Install a version in the range with the job's interpreter, or name the right one with --python.
    """
    return per_name(case.matrix, lambda part: part.packages, partial(_package, case.facts))


def _package(facts: Facts, name: str, wanted: Range | None) -> Answer:
    asks, python = demand(name, wanted), facts.python
    found = python.distribution(name) if python else None
    gaps = facts.unseen("python", "distributions")
    if gaps and not found:
        return Answer(
            None,
            f"{asks}; it could not be looked for ({gaps[0]}).",
            tuple(line("unseen", gap) for gap in gaps),
            LOOK_AGAIN,
        )
    if python is None:
        fix = f"Install Python and {name}, or name the job's interpreter with --python."
        return Answer(wanted is None, f"{asks}; the target has no Python.", (), fix)
    copies = [each for each in python.distributions if each.name == name]
    evidence = tuple(map(_describe_copy, copies))
    if wanted is None:
        holds: bool | None = found is None
        fix = f"Uninstall {name} from {python.path}."
    else:
        holds = wanted.accepts(found.version, complete=True) if found else False
        fix = f"Install {titled_range(name, wanted)} for {python.path}, or name another interpreter with --python."
        if found and any(wanted.accepts(each.version, complete=True) for each in copies):
            fix = f"Uninstall {found.location}, which hides a version that would do."
    has = f"has {name} {found.version or '(version unknown)'}" if found else "does not have it"
    return Answer(holds, f"{asks}; {python.path} {has}.", evidence, fix)


def _describe_copy(distribution: Distribution) -> Evidence:
    if distribution.active:
        return file_line("found", distribution.location, distribution.version)
    return line("hidden", distribution.location, distribution.version)
