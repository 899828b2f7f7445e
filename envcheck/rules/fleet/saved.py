"""What a matrix asks of saved facts that were gathered for another matrix.

Most rules notice that themselves. This one covers entry points that were examined only in part.
"""

from collections.abc import Iterator

from envcheck.core.facts.target import Facts
from envcheck.core.findings import Finding, Outcome
from envcheck.core.frameworks.registry import STANDS_FOR
from envcheck.model.case import Case
from envcheck.rules.engine.define import finding, rule

SAVED_FACTS = "saved-facts"


@rule(SAVED_FACTS)
def saved_facts(case: Case) -> Iterator[Finding]:
    """The matrix declares an import, a command or a job that saved facts only partly cover.

    Cause: When the facts were collected, it was only discovered, not declared. More is inspected
    once it is declared: every extension of a package, and what a launcher starts. Nodes are tried
    as one job only by `validate`.

    Fix: Save the facts again with this matrix.
    """
    asked = case.facts.asked
    if asked is None:
        return

    imports = [STANDS_FOR.get(name, name) for name in asked.imports]
    imports += [*case.facts.job.imports, *case.facts.job.native_imports]
    commands = list(asked.commands)
    for entry in case.entries_of_kind("command"):
        if not _is_untried_launcher(case.facts, entry.name):
            commands.append(entry.name)
    fully_examined = {"import": imports, "command": commands}

    for entry in case.entry_points:
        if entry.origin != "discovered" or not case.declares(entry):
            continue
        if entry.name in fully_examined.get(entry.kind, ()):
            continue

        message = (
            f"{entry.name} is declared, but was only partly inspected when these facts were "
            "collected."
        )
        fix = "Collect the facts again with this matrix."
        yield finding(entry.label, Outcome.UNKNOWN, message, fix=fix, declared=True)


def _is_untried_launcher(facts: Facts, command: str) -> bool:
    """Return whether a command is an MPI launcher that would have been run had it been declared.

    Unless another is declared, only the first launcher on PATH is run. Nothing else is left out of
    a discovered command, because all its files are read.
    """
    if facts.tier == "static" or facts.mpi is None or not facts.mpi.launchers:
        return False

    first = facts.mpi.launchers[0]
    for launcher in facts.mpi.launchers:
        is_like_first = launcher.family == first.family and launcher.prefix == first.prefix
        if launcher.name == command and not is_like_first:
            return True
    return False
