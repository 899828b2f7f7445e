"""What the job does not reach, and what it lacks beyond the libraries that it links."""

import shlex
from collections.abc import Iterator

from envcheck.core.facts.reach import CondaDependency
from envcheck.core.filesystem import is_within
from envcheck.core.findings import Finding, Outcome, file_line, line
from envcheck.core.reach.conda import get_spec_name
from envcheck.model.case import Case
from envcheck.model.wording import base_name, format_list
from envcheck.rules.engine.define import finding, rule
from envcheck.rules.engine.tags import Tag
from envcheck.rules.loader.faults import find_faults


@rule("not-reached", tags=[Tag.BACKGROUND])
def not_reached(case: Case) -> Iterator[Finding]:
    """Packages with GPU or MPI code were not checked, because the job does not reach them.

    Cause: The job's command was followed. Neither its imports nor their requirements lead to these
    packages, and no code on the way names them.

    Fix: If another job in this image uses one, add it to `imports` in a matrix.
    """
    left_out = case.facts.reach.left_out
    if not left_out:
        return

    yield finding(
        subject="packages",
        outcome=Outcome.SKIP,
        message=f"The job does not reach {format_list(left_out, most=8)}, so that was not checked.",
        fix="To check a package all the same, add it to `imports` in a matrix.",
    )


@rule("conda-dependency", tags=[Tag.INSTALLATION])
def conda_dependency(case: Case) -> Iterator[Finding]:
    """A dependency of one of the job's conda packages is not met.

    Cause: A package was removed with `--force`, installed with `--no-deps`, or copied in from
    another environment. Working images have such gaps too, so this is a warning. Where a library
    of that environment fails to load, that finding stands for this one.

    Fix: Install the dependency, or create the environment again in one step.
    """
    failing = [fault.problem for fault in find_faults(case) if fault.outcome is Outcome.FAIL]

    by_name: dict[str, list[CondaDependency]] = {}
    for unmet in case.facts.reach.unmet_in_conda:
        if not any(is_within(problem.consumer, unmet.prefix) for problem in failing):
            by_name.setdefault(get_spec_name(unmet.wanted), []).append(unmet)

    for name, group in by_name.items():
        first = group[0]
        state = f"{first.installed} is installed" if first.installed else "it is not installed"
        wanted = " ".join(first.wanted.split()[:2])

        yield finding(
            subject=name,
            outcome=Outcome.WARN,
            message=f"{first.owner} depends on {first.wanted}, but {state}.",
            evidence=[line("needed", f"by {format_list([unmet.owner for unmet in group])}")],
            fix=f"Run conda install --prefix {shlex.quote(first.prefix)} {shlex.quote(wanted)}.",
        )


@rule("plugin-path")
def plugin_path(case: Case) -> Iterator[Finding]:
    """A variable sends a library of the job to a directory of plugins that does not exist.

    Cause: The variable was written for another layout, such as a base image's own install. The
    library then finds no plugins, its GPU backends among them, and often goes on without a word.
    This is a warning, since the directory may be mounted when the job runs.

    Fix: Remove the variable, or set it to the directory that has the plugins.
    """
    for absent in case.facts.reach.plugin_paths:
        yield finding(
            subject=absent.variable,
            outcome=Outcome.WARN,
            message=(
                f"{absent.variable} is {absent.value}, which does not exist, "
                f"so {base_name(absent.reader)} will find no plugins there."
            ),
            evidence=[file_line("loads", absent.reader)],
            fix=f"Remove {absent.variable}, or set it to the directory that has the plugins.",
            variables=[absent.variable],
        )
