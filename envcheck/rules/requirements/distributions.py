"""`[packages]`: the versions of Python distributions."""

from collections.abc import Iterator
from functools import partial

from envcheck.core.facts.python import Distribution, Python
from envcheck.core.facts.target import Facts
from envcheck.core.findings import Evidence, Finding, file_line, line
from envcheck.core.version import Range
from envcheck.model.case import Case
from envcheck.model.components import FIX_COULD_NOT_LOOK
from envcheck.rules.engine.define import rule
from envcheck.rules.engine.tags import Tag
from envcheck.rules.engine.uncertain_env import PYTHON_VARIABLES, failures_rest_on
from envcheck.rules.requirements.answers import Answer, describe_demand, describe_range, judge_table


@rule("package-version", tags=[Tag.VERSIONS], rests_on=failures_rest_on(*PYTHON_VARIABLES))
def package_version(case: Case) -> Iterator[Finding]:
    """A Python distribution under [packages] has the version that the matrix asks for.

    Cause: The copy that comes first on the job's sys.path is outside the range, missing, or present
    although it must be absent.

    Fix: Install a version in the range with the job's interpreter, or name the right one with
    --python.
    """
    judge = partial(_judge_package, case.facts)
    return judge_table(case.matrix, lambda matrix: matrix.packages, judge)


def _judge_package(facts: Facts, name: str, wanted: Range | None) -> Answer:
    demand = describe_demand(name, wanted)
    python = facts.python
    is_installed = python is not None and python.distribution(name) is not None

    gaps = facts.unseen("python", "distributions")
    if gaps and not is_installed:
        return Answer(
            holds=None,
            message=f"{demand}; it could not be searched for ({gaps[0]}).",
            evidence=tuple(line("unseen", gap) for gap in gaps),
            fix=FIX_COULD_NOT_LOOK,
        )

    if python is None:
        return Answer(
            holds=wanted is None,
            message=f"{demand}; the target has no Python.",
            fix=f"Install Python and {name}, or name the job's interpreter with --python.",
        )

    return _judge_in_python(python, name, wanted)


def _judge_in_python(python: Python, name: str, wanted: Range | None) -> Answer:
    active = python.distribution(name)
    copies = [copy for copy in python.distributions if copy.name == name]

    holds: bool | None
    if active is None:
        holds = wanted is None
        status = "does not have it"
    else:
        holds = wanted is not None and wanted.accepts(active.version, complete=True)
        status = f"has {name} {active.version or '(version unknown)'}"

    if wanted is None:
        fix = f"Uninstall {name} from {python.path}."
    elif active and any(wanted.accepts(copy.version, complete=True) for copy in copies):
        fix = f"Uninstall {active.location}, which hides a version that meets the requirement."
    else:
        fix = (
            f"Install {describe_range(name, wanted)} for {python.path}, "
            "or name another interpreter with --python."
        )

    return Answer(
        holds=holds,
        message=f"{describe_demand(name, wanted)}; {python.path} {status}.",
        evidence=tuple(map(_describe_copy, copies)),
        fix=fix,
    )


def _describe_copy(distribution: Distribution) -> Evidence:
    if distribution.active:
        return file_line("found", distribution.location, distribution.version)
    return line("hidden", distribution.location, distribution.version)
