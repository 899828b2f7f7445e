"""Whether the driver fits the image, told from a few files. `validate` replays the loader for this instead."""

from __future__ import annotations

import re
from typing import Iterator, Mapping, Sequence

from envcheck.core.findings import Finding, Outcome
from envcheck.core.health.machine import names, text
from envcheck.core.health.records import Driver

MINOR_COMPATIBLE = 11  # from this CUDA on, a driver runs every release of its major
_BUILD = re.compile(r"(?:jax_cuda(\d+)_plugin|cupy_cuda(\d\d)x)-.*\.dist-info")


def cuda_used(majors: Sequence[int], env: Mapping[str, str], sites: Sequence[str]) -> tuple[tuple[int, ...], str]:
    """The CUDA of the image and what says so, or (). A wheel brings its own, so it comes before the toolkit."""
    if len(majors) == 1:
        return (majors[0],), "the matrix"
    stated = re.match(r"[0-9]{1,3}(\.[0-9]{1,3})?", env.get("CUDA_VERSION", ""))
    return (
        max(_frameworks(sites), default=None)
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
        yield Finding("driver-path", "libcuda.so.1", Outcome.FAIL, f"{uses}, and libcuda.so.1 is not found.", (), fix)
    elif driver.cuda and _numbers(driver.cuda) < (needed[:1] if needed[0] >= MINOR_COMPATIBLE else needed):
        from envcheck.core.knowledge.cuda import TOOLKITS  # a healthy run need not compile the table

        floors = [row.floor for row in TOOLKITS if _numbers(row.release)[: len(needed)] == needed]
        has = f"driver {driver.version}" if driver.version else driver.library
        message = f"{uses}, and {has} runs only CUDA {driver.cuda}."
        fix = f"Upgrade the driver{f' to {floors[-1]} or later' if floors else ''}, or add cuda-compat to the image."
        yield Finding("driver-version", "cuda", Outcome.FAIL, message, (), fix)


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")))


def _frameworks(sites: Sequence[str]) -> Iterator[tuple[tuple[int, ...], str]]:
    paths = (f"{site}/torch/version.py" for site in sites)
    path, source = next(((path, source) for path in paths for source in [text(path)] if source), ("", ""))
    built = re.search(r"(?m)^cuda\b[^=\n]*= *['\"]([0-9]+\.[0-9]+)", source)
    if built:
        yield _numbers(built.group(1)), path
    for site in sites:
        for found in filter(None, map(_BUILD.fullmatch, names(site))):
            yield (int(found.group(1) or found.group(2)),), f"{site}/{found.group()}"


def _runtimes(env: Mapping[str, str], sites: Sequence[str]) -> Iterator[tuple[tuple[int, ...], str]]:
    wheels = [f"{site}/nvidia/{name}/lib" for site in sites for name in names(site + "/nvidia")]
    toolkits = [f"{env.get('CUDA_HOME') or '/usr/local/cuda'}/lib64", f"{env.get('CONDA_PREFIX') or '/opt/conda'}/lib"]
    for folder in (*wheels, *env.get("LD_LIBRARY_PATH", "").split(":"), *toolkits):
        for name in names(folder):
            found = re.fullmatch(r"libcudart\.so\.([0-9]+(?:\.[0-9]+)?)", name)
            if found:
                yield _numbers(found.group(1)), f"{folder}/{name}"
