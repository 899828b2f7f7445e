"""Variables that are out of date, and copies of a component that have drifted apart."""

from collections.abc import Iterator
from itertools import product

from envcheck.core.components.table import BY_NAME
from envcheck.core.facts.components import Component
from envcheck.core.findings import Finding, Outcome, file_line, line
from envcheck.core.version import version_numbers, versions_agree
from envcheck.model.case import Case
from envcheck.model.wording import format_list
from envcheck.rules.engine.define import finding, rule


@rule("variable-path")
def variable_path(case: Case) -> Iterator[Finding]:
    """A variable points to a directory that does not exist.

    Cause: A build step removed the directory, or it is under /root, which no other user can read. A
    directory on LD_LIBRARY_PATH that does not exist is normal, since hosts mount their drivers
    there; it warns only where `lib` was written for `lib64`.

    Fix: Correct the variable, or unset it.
    """
    settings = case.facts.settings

    for name, directory in settings.absent_roots.items():
        problem = "does not exist"
        if directory.startswith("/root/"):
            problem += ", and is under /root, which other users cannot read"

        message = f"{name} is {directory}, which {problem}."
        yield finding(name, Outcome.WARN, message, fix=f"Correct or unset {name}.")

    if settings.misspelt:
        written = format_list(list(settings.misspelt))
        intended = format_list(list(settings.misspelt.values()))
        message = f"LD_LIBRARY_PATH contains {written}, but the libraries are in {intended}."
        yield finding("LD_LIBRARY_PATH", Outcome.WARN, message, fix=f"Use {intended} instead.")


@rule("login-environment")
def login_environment(case: Case) -> Iterator[Finding]:
    """/etc/environment has drifted from the image's variables.

    Cause: Ranks that are started over ssh get /etc/environment, and not the image's ENV. Where an
    image repeats its search paths there and they differ, those ranks find different programs and
    libraries than the first rank.

    Fix: Write the same value in both, as the last step of the build.
    """
    for name, login_value in case.facts.settings.login.items():
        image_value = case.facts.env.get(name, "")
        login_paths = login_value.split(":")
        lost = [path for path in image_value.split(":") if path and path not in login_paths]
        if not lost:
            continue

        message = (
            f"/etc/environment's {name} lacks {format_list(lost)}, "
            "so ranks that are started over ssh do not search there."
        )
        yield finding(
            subject=name,
            outcome=Outcome.WARN,
            message=message,
            evidence=[line("image", image_value), line("login", login_value)],
            fix=f"Set {name}={image_value} in /etc/environment.",
        )


@rule("component-copies")
def component_copies(case: Case) -> Iterator[Finding]:
    """Copies of a component listed in the matrix's `agree` have different versions.

    Cause: The base image was updated, but a second copy that was pinned to match it was not. Which
    one a program gets then depends on how it is started.

    Fix: Pin both to one version, or remove one.
    """
    for name in case.matrix.agree:
        yield _judge_copies(name, case.facts.components.get(name))


def _judge_copies(name: str, component: Component | None) -> Finding:
    title = BY_NAME[name].title
    copies = component.installations if component else ()
    versions = [copy.version or "" for copy in copies]
    evidence = [file_line("copy", copy.path, copy.version or "unknown") for copy in copies]

    if not all(versions_agree(one, other) for one, other in product(versions, versions)):
        distinct = {version or "unknown" for version in versions}
        message = (
            f"The copies of {title} differ: {format_list(sorted(distinct, key=version_numbers))}."
        )
        fix = "Pin them to one version, or remove all but one."
        return finding(name, Outcome.FAIL, message, evidence=evidence, fix=fix)

    lacks_minor_version = any(len(version_numbers(version)) < 2 for version in versions)
    if component is None or component.unseen or (len(copies) > 1 and lacks_minor_version):
        return finding(
            subject=name,
            outcome=Outcome.UNKNOWN,
            message=f"Cannot determine whether the copies of {title} have the same version.",
            evidence=evidence,
            fix="Remove all but one, and make every directory readable.",
            declared=True,
        )

    return finding(name, Outcome.PASS, f"No two copies of {title} differ.", evidence=evidence)
