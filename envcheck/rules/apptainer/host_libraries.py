"""The host's OpenGL and OpenCL libraries, which `--nv` mounts ahead of the image's."""

import posixpath
from collections.abc import Iterator

from envcheck.core.facts.loading import EntryPoint, Library
from envcheck.core.filesystem import is_within
from envcheck.core.findings import Finding, Outcome
from envcheck.core.formats.sonames import stem
from envcheck.core.subjects.apptainer.data import (
    DISTRIBUTION_LIBRARIES,
    HOST_GLIBC,
    HOST_LIBS_DIRECTORY,
)
from envcheck.core.version import version_numbers
from envcheck.matrix import Host
from envcheck.model.case import Case
from envcheck.model.stacks import stacks_used
from envcheck.model.wording import copy_line, describe_route, format_list, version_of
from envcheck.rules.apptainer.job import WHERE_TO_SET, list_apptainer_hosts
from envcheck.rules.engine.define import finding, rule

# The directory with the host's libraries is last on LD_LIBRARY_PATH, and so ahead of these.
_LATER_ROUTES = ("runpath", "cache", "default")


@rule("apptainer-host-libraries")
def apptainer_host_libraries(case: Case) -> Iterator[Finding]:
    """`--nv` replaces an OpenGL or OpenCL library of the job with one that may need a newer glibc.

    Cause: With the driver, `--nv` mounts the host's libGL, libGLX, libEGL and the like, which are
    built for the host's glibc. Before Apptainer 1.5 they take precedence over the image's system
    directories. CUDA alone is not affected. At tier `gpu` the real files are checked, by
    `symbol-version`.

    Fix: Use a base image as new as the host's, or put the image's own directory on LD_LIBRARY_PATH.
    """
    replaced = _find_replaced_libraries(case)
    if case.facts.apptainer is None or not replaced:
        return

    for host in list_apptainer_hosts(case):
        if _is_started_with_nv(case, host):
            yield _report_replaced(case, replaced, host)


def _find_replaced_libraries(case: Case) -> list[tuple[EntryPoint, Library]]:
    replaced = []
    for entry in case.entry_points:
        for library in entry.libraries:
            if _is_replaced(entry, library):
                replaced.append((entry, library))
    return replaced


def _is_replaced(entry: EntryPoint, library: Library) -> bool:
    if library.copy.via not in _LATER_ROUTES or is_within(library.copy.path, HOST_LIBS_DIRECTORY):
        return False
    return entry.kind != "installed" and stem(library.name) in DISTRIBUTION_LIBRARIES


def _is_started_with_nv(case: Case, host: Host | None) -> bool:
    if host is None:
        return "cuda" in stacks_used(case)
    return host.stack != "rocm"


def _report_replaced(
    case: Case, replaced: list[tuple[EntryPoint, Library]], host: Host | None
) -> Finding:
    entry, first_library = replaced[0]
    copy = first_library.copy
    names = list(dict.fromkeys(library.name for _, library in replaced))
    glibc = _find_glibc_version(case)

    message = (
        f"{entry.label} needs {format_list(names)}, which --nv takes from the host. "
        f"The image has glibc {glibc or '?'}"
    )
    if glibc and version_numbers(glibc) < version_numbers(HOST_GLIBC):
        outcome = Outcome.WARN
        message += f", and those of a host such as Ubuntu 22.04 need GLIBC_{HOST_GLIBC}."
        fix = (
            f"Add {posixpath.dirname(copy.path)} to LD_LIBRARY_PATH {WHERE_TO_SET}, "
            "or use a newer base image."
        )
    else:
        outcome = Outcome.SKIP
        message += ", and what the host's files need is not known here."
        fix = "Run with --tier gpu on that host."

    evidence = [copy_line("replaces", copy, describe_route(copy))]
    return finding("--nv", outcome, message, evidence=evidence, fix=fix, host=host)


def _find_glibc_version(case: Case) -> str:
    """Return the version of the libc that the entry points load, or "" if it is not known."""
    for entry in case.entry_points:
        for library in entry.libraries:
            if library.name != "libc.so.6":
                continue

            version = version_of(case.facts, library.copy.path)
            if version:
                return version
    return ""
