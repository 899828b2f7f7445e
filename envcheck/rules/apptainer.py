"""What works in Docker and fails in Apptainer. A SIF file or sandbox is always judged; an image, for such a host."""

import posixpath
import shlex
from collections.abc import Iterator

from envcheck.core.facts.apptainer import Apptainer, Barrier, Skipped
from envcheck.core.facts.loading import EntryPoint, Library
from envcheck.core.facts.target import Facts
from envcheck.core.filesystem import within
from envcheck.core.findings import Finding, Outcome, file_line, line
from envcheck.core.formats.sonames import stem
from envcheck.core.subjects.apptainer.data import (
    DISTRIBUTION_LIBRARIES,
    ENV_FOLDER,
    HOST_GLIBC,
    LIBS_FOLDER,
)
from envcheck.core.version import numbers
from envcheck.matrix import Host
from envcheck.model.case import Case
from envcheck.model.stacks import stacks_used
from envcheck.model.wording import copy_line, listed, route, version_of
from envcheck.rules.engine.define import finding, rule
from envcheck.rules.engine.tags import Tag
from envcheck.rules.engine.uncertain_env import LOADER_VARIABLES, PYTHON_VARIABLES, failures_rest_on

_WHERE = "with ENV or in %environment"


def _hosts(case: Case) -> list[Host | None]:
    """None stands for whatever machine runs a SIF file or sandbox."""
    declared: list[Host | None] = [
        host for host in case.matrix.hosts.values() if host.runtime == "apptainer"
    ]
    if case.facts.system.kind == "node":
        return []
    return declared or [None] * (
        case.facts.apptainer is not None and case.facts.apptainer.environment is not None
    )


def _judged(case: Case) -> list[tuple[Apptainer, Host | None]]:
    return [(case.facts.apptainer, host) for host in _hosts(case) if case.facts.apptainer]


def _rests_on_nothing(facts: Facts, finding: Finding) -> list[str]:
    """A script that does not parse fails whatever the variables are."""
    return []


@rule("apptainer-environment", tags=[Tag.BACKGROUND], rests_on=_rests_on_nothing)
def apptainer_environment(case: Case) -> Iterator[Finding]:
    """The scripts in /.singularity.d/env were not run, do not parse, or stop every command.

    Cause: `%environment` is shell code. Tier `static` works out plain exports and runs nothing, so what any
    other line does is not known. From tier `exec` on, Apptainer itself runs the scripts.

    Fix: Use `--tier exec` on a machine with Apptainer, or write the variables out as plain exports.
    """
    scripts = case.facts.apptainer.environment if case.facts.apptainer else None
    if scripts is None:
        return
    evidence = [line("line", text) for text in scripts.code]
    if scripts.failure:
        effect = (
            "skips a whole script, with all its variables"
            if scripts.applied
            else "starts no command"
        )
        message = (
            f"`apptainer exec` {effect}, because of a fault in {ENV_FOLDER}: {scripts.failure}"
        )
        fix = "Mend that line of %environment, or the ENV that it comes from, and rebuild."
        yield finding("%environment", Outcome.FAIL, message, evidence, fix)
    elif scripts.code and not scripts.applied:
        message = "The environment scripts hold more than plain exports, and were not run. Their variables are a guess."
        fix = "Run with --tier exec on a machine with Apptainer, or write the variables out as plain exports."
        yield finding("%environment", Outcome.UNKNOWN, message, evidence, fix)
    elif scripts.code:
        yield finding(
            "%environment", Outcome.PASS, "Apptainer ran the environment scripts.", evidence
        )


@rule("apptainer-access", tags=[Tag.BACKGROUND])
def apptainer_access(case: Case) -> Iterator[Finding]:
    """A file that the job needs is out of reach of the user whom Apptainer runs it as.

    Cause: Apptainer ignores the image's USER. The job runs as its caller, with the caller's home and the host's
    /tmp. So each file must be readable by all, behind folders that all may enter. What the job does not load,
    such as leftovers in /root, does not count.

    Fix: Install under /opt or /usr/local, and run `chmod -R a+rX` on it.
    """
    labels = {entry.label: entry for entry in case.entry_points}
    for host in _hosts(case):
        record = case.facts.apptainer
        if record is None or record.unseen:
            unseen = (
                record.unseen
                if record
                else {"the image": "these facts hold nothing about Apptainer"}
            )
            evidence = [line("unseen", f"{path}: {reason}") for path, reason in unseen.items()]
            message = "Whether any user can read what the job needs is not known."
            fix = "Gather the facts again, as a user who may read the whole image."
            yield finding("files", Outcome.UNKNOWN, message, evidence[:5], fix, host=host)
        barriers = [each for each in (record.barriers if record else ()) if labels.keys() & each.by]
        for barrier in barriers:
            entries = [labels[label] for label in barrier.by if label in labels]
            message, fix = _obstacle(barrier)
            message = f"Under Apptainer, {listed([entry.label for entry in entries])} will fail: {message}."
            outcome = _gravity(case, entries)
            yield finding(
                barrier.path, outcome, message, [file_line("needs", barrier.file)], fix, host=host
            )
        if record and not barriers and not record.unseen:
            yield finding(
                "files", Outcome.PASS, "Any user can read what the entry points load.", host=host
            )


def _obstacle(barrier: Barrier) -> tuple[str, str]:
    if barrier.kind == "covered":
        return (
            f"the host's {barrier.path} is mounted over the image's",
            "Install it under /opt or /usr/local.",
        )
    if barrier.kind == "home":
        return (
            f"HOME is the caller's, so Python does not look in {barrier.path}",
            "Install it without `pip install --user`, or in a venv under /opt.",
        )
    cause = f"it runs as its caller, and {barrier.path} has mode {barrier.mode:04o}"
    if barrier.path == "/root":  # as root, the host's is mounted over it
        return cause, "Install it under /opt or /usr/local, not in /root."
    return cause, f"Run in the image: chmod -R a+rX {shlex.quote(barrier.path)}"


def _gravity(case: Case, entries: list[EntryPoint]) -> Outcome:
    """The job may never load what was merely discovered."""
    vital = any(entry.origin == "core" or case.declares(entry) for entry in entries)
    return Outcome.FAIL if vital else Outcome.WARN


@rule("apptainer-activation", rests_on=failures_rest_on(*PYTHON_VARIABLES, *LOADER_VARIABLES))
def apptainer_activation(case: Case) -> Iterator[Finding]:
    """The job's environment is set up by a script that `apptainer exec` does not run.

    Cause: `exec` and `shell` run no ENTRYPOINT, runscript or bashrc. An environment that one of these
    activates is there under `docker run` or `apptainer run`, and missing in a batch job.

    Fix: Set PATH and the other variables with ENV or in `%environment`.
    """
    labels = {entry.label: entry for entry in case.entry_points}
    for record, host in _judged(case):
        skipped = next((s for s in record.skipped if s.packages), None) or next(
            (s for s in record.skipped if record.python is None or not s.source.startswith("/")),
            None,
        )
        if skipped:
            yield _inactive(record, skipped, host)
        for lost in record.lost if not (skipped and skipped.packages) else ():
            if lost.by in labels:
                message = (
                    f"Under `apptainer exec`, {lost.by} will fail: only the ENTRYPOINT puts {lost.folder} on "
                    f"{lost.variable}."
                )
                fix = f"Add {lost.folder} to {lost.variable} {_WHERE}."
                subject, outcome = (
                    f"{lost.variable} {lost.folder}",
                    _gravity(case, [labels[lost.by]]),
                )
                yield finding(
                    subject,
                    outcome,
                    message,
                    [file_line("needs", lost.file)],
                    fix,
                    host=host,
                    variables=[lost.variable],
                )


def _inactive(record: Apptainer, skipped: Skipped, host: Host | None) -> Finding:
    source = skipped.source if skipped.source.startswith("/") else f"the {skipped.source}"
    gets = f"gets {record.python}" if record.python else "finds no Python"
    lacks = (
        f", which lacks {listed(skipped.packages)}" if skipped.packages and record.python else ""
    )
    message = f"Only {source} activates {skipped.python}. `apptainer exec` does not run that, and {gets}{lacks}."
    fix = (
        f"Put {posixpath.dirname(skipped.python)} first on PATH {_WHERE}. "
        f"If the job names its interpreter, pass --python {skipped.python}."
    )
    outcome = Outcome.FAIL if skipped.packages else Outcome.WARN
    return finding(
        "PATH",
        outcome,
        message,
        [line("line", text) for text in skipped.lines[:5]],
        fix,
        host=host,
        paths=[skipped.python],
    )


@rule("apptainer-user-site")
def apptainer_user_site(case: Case) -> Iterator[Finding]:
    """Packages in the caller's ~/.local can replace the image's.

    Cause: Apptainer mounts the caller's home, and Python looks in ~/.local before its own site-packages. A
    venv without the system's packages does not. Neither does a job started with `--no-home` or `--containall`.

    Fix: Set PYTHONNOUSERSITE=1 with ENV or in `%environment`.
    """
    python = case.facts.python
    for record, host in _judged(case):
        if python and record.user_site:
            release = ".".join((python.version or "3.X").split(".")[:2])
            message = (
                f"Apptainer mounts the caller's home, and {python.path} prefers what is in "
                f"~/.local/lib/python{release}/site-packages to the image's packages."
            )
            fix = f"Set PYTHONNOUSERSITE=1 {_WHERE}, or start the job with --no-home."
            yield finding("PYTHONNOUSERSITE", Outcome.WARN, message, (), fix, host=host)


@rule("apptainer-host-libraries")
def apptainer_host_libraries(case: Case) -> Iterator[Finding]:
    """`--nv` replaces an OpenGL or OpenCL library of the job's with one that may need a newer glibc.

    Cause: With the driver, `--nv` mounts the host's libGL, libGLX, libEGL and the like, which are built for the
    host's glibc. Before Apptainer 1.5 they win over the image's system folders. CUDA alone is not affected. At
    tier `gpu` the real files are judged, by `symbol-version`.

    Fix: Use a base image as new as the host's, or put the image's own folder on LD_LIBRARY_PATH.
    """
    replaced = [
        (entry, each)
        for entry in case.entry_points
        for each in entry.libraries
        if _is_replaced(entry, each)
    ]
    glibc = _glibc(case)
    for _, host in _judged(case) if replaced else ():
        if host.stack == "rocm" if host else "cuda" not in stacks_used(case):
            continue
        entry, library = replaced[0]
        names = listed(list(dict.fromkeys(each.name for _, each in replaced)))
        message = f"{entry.label} needs {names}, which --nv takes from the host. The image has glibc {glibc or '?'}"
        evidence = [copy_line("replaces", library.copy, route(library.copy))]
        if glibc and numbers(glibc) < numbers(HOST_GLIBC):
            message += f", and those of a host such as Ubuntu 22.04 need GLIBC_{HOST_GLIBC}."
            fix = f"Add {posixpath.dirname(library.copy.path)} to LD_LIBRARY_PATH {_WHERE}, or use a newer base image."
            yield finding("--nv", Outcome.WARN, message, evidence, fix, host=host)
        else:
            message += ", and what the host's files need is not known here."
            yield finding(
                "--nv",
                Outcome.SKIP,
                message,
                evidence,
                "Run with --tier gpu on that host.",
                host=host,
            )


def _is_replaced(entry: EntryPoint, library: Library) -> bool:
    """The host's folder is last on LD_LIBRARY_PATH, and so ahead of RUNPATH and of the cache."""
    late = library.copy.via in ("runpath", "cache", "default") and not within(
        library.copy.path, LIBS_FOLDER
    )
    return late and entry.kind != "installed" and stem(library.name) in DISTRIBUTION_LIBRARIES


def _glibc(case: Case) -> str:
    paths = (
        each.copy.path
        for entry in case.entry_points
        for each in entry.libraries
        if each.name == "libc.so.6"
    )
    return next(filter(None, (version_of(case.facts, path) for path in paths)), "")
