"""Tells from a few files whether the driver can run the image's CUDA.

`validate` simulates the loader for this instead.
"""

from __future__ import annotations

import re
from typing import Iterator, Mapping, Sequence, Tuple

from envcheck.core.findings import Finding, Outcome
from envcheck.core.health.machine import list_directory, read_text
from envcheck.core.health.records import Driver, Expected

# From this CUDA on, a driver runs every release of its major.
FIRST_MINOR_COMPATIBLE_CUDA = 11

CudaClaim = Tuple[Tuple[int, ...], str]  # a CUDA version, and what says that the image uses it


def detect_image_cuda(
    expected: Expected, env: Mapping[str, str], sites: Sequence[str]
) -> CudaClaim:
    """Return the image's CUDA version, which is empty if nothing tells, and what says so."""
    if len(expected.cuda) == 1:
        return tuple(expected.cuda), "the matrix"

    # A wheel brings its own CUDA, so it comes before the toolkit.
    framework_builds = list(_find_framework_builds(expected, sites))
    if framework_builds:
        return max(framework_builds)

    stated = re.match(r"[0-9]{1,3}(\.[0-9]{1,3})?", env.get("CUDA_VERSION", ""))
    if stated:
        return _parse_version(stated.group()), "CUDA_VERSION"

    runtimes = list(_find_runtimes(env, sites))
    if runtimes:
        return min(runtimes)

    return tuple(expected.cuda[:1]), "the matrix"


def check_driver_runs_cuda(
    driver: Driver, needed: tuple[int, ...], basis: str
) -> Iterator[Finding]:
    """Check that the driver runs the CUDA version `needed`. `basis` is what says that it must."""
    if not needed or not driver.cuda:
        return
    image_uses = f"The image uses CUDA {'.'.join(map(str, needed))} ({basis})"

    if driver.cuda == "none":
        yield Finding(
            rule="driver-path",
            subject="libcuda.so.1",
            outcome=Outcome.FAIL,
            message=f"{image_uses}, and libcuda.so.1 is not found.",
            fix="Start the container with the driver capability compute.",
        )
        return

    oldest_usable = needed[:1] if needed[0] >= FIRST_MINOR_COMPATIBLE_CUDA else needed
    if _parse_version(driver.cuda) < oldest_usable:
        driver_name = f"driver {driver.version}" if driver.version else driver.library
        yield Finding(
            rule="driver-version",
            subject="cuda",
            outcome=Outcome.FAIL,
            message=f"{image_uses}, and {driver_name} supports only CUDA {driver.cuda}.",
            fix=f"{_suggest_upgrade(needed)}, or add cuda-compat to the image.",
        )


def _suggest_upgrade(needed: tuple[int, ...]) -> str:
    # It is imported here so that a healthy run need not compile the table.
    from envcheck.core.subjects.nvidia.data import TOOLKITS

    for toolkit in reversed(TOOLKITS):
        if _parse_version(toolkit.release)[: len(needed)] == needed:
            return f"Upgrade the driver to {toolkit.floor} or later"
    return "Upgrade the driver"


def _parse_version(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")))


def _find_framework_builds(expected: Expected, sites: Sequence[str]) -> Iterator[CudaClaim]:
    """Yield the CUDA that each installed framework is built for, and the path that says so."""
    for pattern, file in expected.cuda_markers:
        if file:
            yield from _search_first_copy(pattern, file, sites)
        else:
            yield from _match_file_names(pattern, sites)


def _search_first_copy(pattern: str, file: str, sites: Sequence[str]) -> Iterator[CudaClaim]:
    for site in sites:
        path = f"{site}/{file}"
        content = read_text(path)
        if not content:
            continue

        match = re.search(pattern, content)
        if match:
            yield _parse_version(match.group(1)), path
        return


def _match_file_names(pattern: str, directories: Sequence[str]) -> Iterator[CudaClaim]:
    for directory in directories:
        for name in list_directory(directory):
            match = re.fullmatch(pattern, name)
            if match:
                yield _parse_version(match.group(1)), f"{directory}/{name}"


def _find_runtimes(env: Mapping[str, str], sites: Sequence[str]) -> Iterator[CudaClaim]:
    """Yield the version and the path of each libcudart in the usual directories."""
    directories = []
    for site in sites:
        for wheel in list_directory(f"{site}/nvidia"):
            directories.append(f"{site}/nvidia/{wheel}/lib")

    cuda_home = env.get("CUDA_HOME") or "/usr/local/cuda"
    conda_prefix = env.get("CONDA_PREFIX") or "/opt/conda"
    directories += env.get("LD_LIBRARY_PATH", "").split(":")
    directories += [f"{cuda_home}/lib64", f"{conda_prefix}/lib"]

    return _match_file_names(r"libcudart\.so\.([0-9]+(?:\.[0-9]+)?)", directories)
