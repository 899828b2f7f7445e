"""Whether the driver fits the image, told from a few files. `validate` replays the loader for this instead."""

from __future__ import annotations

import re
from typing import Iterator, Mapping, Sequence

from envcheck.core.findings import Finding, Outcome
from envcheck.core.health.machine import names, text
from envcheck.core.health.records import Driver, Expected

MINOR_COMPATIBLE = 11  # from this CUDA on, a driver runs every release of its major


def cuda_used(
    expected: Expected, env: Mapping[str, str], sites: Sequence[str]
) -> tuple[tuple[int, ...], str]:
    """The CUDA of the image and what says so, or (). A wheel brings its own, so it comes before the toolkit."""
    majors = expected.cuda
    if len(majors) == 1:
        return (majors[0],), "the matrix"
    stated = re.match(r"[0-9]{1,3}(\.[0-9]{1,3})?", env.get("CUDA_VERSION", ""))
    return (
        max(_frameworks(expected, sites), default=None)
        or ((_numbers(stated.group()), "CUDA_VERSION") if stated else None)
        or min(_runtimes(env, sites), default=None)
        or (tuple(majors[:1]), "the matrix")
    )


def driver_fits(driver: Driver, needed: tuple[int, ...], basis: str) -> Iterator[Finding]:
    if not needed:
        return
    uses = f"The image uses CUDA {'.'.join(map(str, needed))} ({basis})"
    if driver.cuda == "none":
        fix = "Start the container with the driver capability compute."
        yield Finding(
            "driver-path",
            "libcuda.so.1",
            Outcome.FAIL,
            f"{uses}, and libcuda.so.1 is not found.",
            (),
            fix,
        )
    elif driver.cuda and _numbers(driver.cuda) < (
        needed[:1] if needed[0] >= MINOR_COMPATIBLE else needed
    ):
        from envcheck.core.subjects.nvidia.data import (
            TOOLKITS,  # a healthy run need not compile the table
        )

        floors = [row.floor for row in TOOLKITS if _numbers(row.release)[: len(needed)] == needed]
        has = f"driver {driver.version}" if driver.version else driver.library
        message = f"{uses}, and {has} runs only CUDA {driver.cuda}."
        fix = f"Upgrade the driver{f' to {floors[-1]} or later' if floors else ''}, or add cuda-compat to the image."
        yield Finding("driver-version", "cuda", Outcome.FAIL, message, (), fix)


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")))


def _frameworks(expected: Expected, sites: Sequence[str]) -> Iterator[tuple[tuple[int, ...], str]]:
    """Yield the CUDA that each installed framework is built for, and the path that says so."""
    for pattern, file in expected.cuda_markers:
        if file:
            paths = [f"{site}/{file}" for site in sites]
            path = next(filter(text, paths), "")
            matches = {path: re.search(pattern, text(path))} if path else {}
        else:
            matches = {
                f"{site}/{name}": re.fullmatch(pattern, name)
                for site in sites
                for name in names(site)
            }

        for path, match in matches.items():
            if match:
                yield _numbers(match.group(1)), path


def _runtimes(
    env: Mapping[str, str], sites: Sequence[str]
) -> Iterator[tuple[tuple[int, ...], str]]:
    wheels = [f"{site}/nvidia/{name}/lib" for site in sites for name in names(site + "/nvidia")]
    toolkits = [
        f"{env.get('CUDA_HOME') or '/usr/local/cuda'}/lib64",
        f"{env.get('CONDA_PREFIX') or '/opt/conda'}/lib",
    ]
    for folder in (*wheels, *env.get("LD_LIBRARY_PATH", "").split(":"), *toolkits):
        for name in names(folder):
            found = re.fullmatch(r"libcudart\.so\.([0-9]+(?:\.[0-9]+)?)", name)
            if found:
                yield _numbers(found.group(1)), f"{folder}/{name}"
