"""What a matrix asks of facts that were gathered for another. Most rules notice that themselves."""

from collections.abc import Iterator

from envcheck.core.findings import Finding, Outcome
from envcheck.core.frameworks.registry import STANDS_FOR
from envcheck.model.case import Case
from envcheck.rules.engine.define import finding, rule

SAVED_FACTS = "saved-facts"


@rule(SAVED_FACTS)
def saved_facts(case: Case) -> Iterator[Finding]:
    """The matrix declares an import, a command or a job that saved facts hold only in part.

    Cause: When they were gathered it was merely discovered. More is looked at once it is declared: every
    extension of a package, and what a launcher starts. Nodes are tried as one job only by `validate`.

    Fix: Save the facts again with this matrix.
    """
    asked = case.facts.asked
    if asked is None:
        return
    known = {
        "import": [STANDS_FOR.get(name, name) for name in asked.imports],
        "command": list(asked.commands),
    }
    known["command"] += [
        entry.name for entry in case.of_kind("command") if not _was_passed_over(case, entry.name)
    ]
    for entry in case.entry_points:
        if (
            entry.origin == "discovered"
            and case.declares(entry)
            and entry.name not in known.get(entry.kind, ())
        ):
            message = f"{entry.name} is declared, and was looked at only in part when these facts were gathered."
            yield finding(
                entry.label,
                Outcome.UNKNOWN,
                message,
                (),
                "Gather them again with this matrix.",
                declared=True,
            )


def _was_passed_over(case: Case, command: str) -> bool:
    """Unless another is declared, only the first MPI launcher on PATH is run. Any command's files are all read."""
    launchers = case.facts.mpi.launchers if case.facts.mpi and case.facts.tier != "static" else ()
    first = [(each.family, each.prefix) for each in launchers[:1]]
    return any(
        (each.family, each.prefix) not in first for each in launchers if each.name == command
    )
