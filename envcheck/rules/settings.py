"""Variables and copies that have drifted apart."""

from collections.abc import Iterator

from envcheck.core.components.table import BY_NAME
from envcheck.core.findings import Finding, Outcome, file_line, line
from envcheck.core.version import agree, numbers
from envcheck.model.case import Case
from envcheck.model.wording import listed
from envcheck.rules.engine.define import finding, rule


@rule("variable-path")
def variable_path(case: Case) -> Iterator[Finding]:
    """A variable names a folder that is not there.

    Cause: A build step removed the folder, or it is under /root, which no other user can read. A folder on
    LD_LIBRARY_PATH that does not exist is normal, since hosts mount their drivers there; it warns only where
    `lib` was written for `lib64`.

    Fix: Correct the variable, or unset it.
    """
    for name, folder in case.facts.settings.absent_roots.items():
        private = (
            ", and is under /root, which other users cannot read"
            if folder.startswith("/root/")
            else ""
        )
        yield finding(
            name,
            Outcome.WARN,
            f"{name} is {folder}, which does not exist{private}.",
            (),
            f"Correct or unset {name}.",
        )
    misspelt = case.facts.settings.misspelt
    if misspelt:
        message = (
            f"LD_LIBRARY_PATH names {listed(list(misspelt))}, "
            f"but the libraries are in {listed(list(misspelt.values()))}."
        )
        yield finding(
            "LD_LIBRARY_PATH",
            Outcome.WARN,
            message,
            (),
            f"Write {listed(list(misspelt.values()))} instead.",
        )


@rule("login-environment")
def login_environment(case: Case) -> Iterator[Finding]:
    """/etc/environment has drifted from the image's variables.

    Cause: Ranks that are started over ssh get /etc/environment, and not the image's ENV. Where an image repeats
    its search paths there and they differ, those ranks find other programs and libraries than the first one.

    Fix: Write the same value in both, as the last step of the build.
    """
    for name, login in case.facts.settings.login.items():
        own = case.facts.env.get(name, "")
        lost = [folder for folder in own.split(":") if folder and folder not in login.split(":")]
        if lost:
            message = (
                f"/etc/environment's {name} lacks {listed(lost)}, "
                "so ranks that are started over ssh do not search there."
            )
            yield finding(
                name,
                Outcome.WARN,
                message,
                [line("image", own), line("login", login)],
                f"Set {name}={own} in /etc/environment.",
            )


@rule("component-copies")
def component_copies(case: Case) -> Iterator[Finding]:
    """Copies of a component that the matrix's `agree` names are of different versions.

    Cause: The base image moved on, and a second copy that was pinned to match it did not. Which one a program
    gets then depends on how it is started.

    Fix: Pin both to one version, or remove one.
    """
    for name in case.matrix.agree:
        component, title = case.facts.components.get(name), BY_NAME[name].title
        found = component.installations if component else ()
        versions = [copy.version or "" for copy in found]
        evidence = [file_line("copy", copy.path, copy.version or "unknown") for copy in found]
        if not all(agree(one, other) for one in versions for other in versions):
            message = (
                f"The copies of {title} differ: "
                f"{listed(sorted({copy.version or 'unknown' for copy in found}, key=numbers))}."
            )
            yield finding(
                name,
                Outcome.FAIL,
                message,
                evidence,
                "Pin them to one version, or remove all but one.",
            )
        elif (
            component is None
            or component.unseen
            or (len(found) > 1 and min(len(numbers(each)) for each in versions) < 2)
        ):
            message = f"Whether the copies of {title} agree cannot be told."
            yield finding(
                name,
                Outcome.UNKNOWN,
                message,
                evidence,
                "Remove all but one, and make every folder readable.",
                declared=True,
            )
        else:
            yield finding(name, Outcome.PASS, f"No two copies of {title} differ.", evidence)
