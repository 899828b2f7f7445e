"""Which libcuda a job gets, once a host's runtime has put its driver beside what the target holds.

docker     The legacy hook mounts the driver into the system's folder and names that to ldconfig first.
cdi        The same folder, at its own place in ld.so.conf. Both first enable /usr/local/cuda/compat, if it fits.
gke        /usr/local/nvidia/lib64 is mounted, and ldconfig is not run.
apptainer  /.singularity.d/libs is appended to LD_LIBRARY_PATH.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from envcheck.core.facts.nvidia import DriverFile, DriverSearch, Nvidia
from envcheck.core.subjects.nvidia.data import LAST_COMPAT, LONG_LIVED
from envcheck.core.version import numbers
from envcheck.matrix import Host
from envcheck.model.case import Case
from envcheck.model.nvidia.toolkits import at_least, toolkit_of_driver

LIBCUDA = "libcuda.so.1"


class Winner(NamedTuple):
    file: DriverFile | None  # None for the host's own
    by_hook: bool = False
    found: bool = True  # False if no libcuda is found at all


def searches(case: Case, name: str = LIBCUDA) -> list[DriverSearch]:
    """Those of the entry points, or else the default one."""
    named = [search for search in (case.facts.nvidia or Nvidia()).searches if search.name == name]
    return [search for search in named if search.by] or named


def winner(case: Case, search: DriverSearch, host: Host) -> Winner:
    # On a live system the driver that is there is its own host's, which a declared host would replace.
    own = (
        ("driver", "injected") if case.facts.system.kind in ("node", "container") else ("injected",)
    )
    files = [
        file
        for file in search.files
        if host.runtime == "none" or not (file.kind in own or file.by_toolkit)
    ]
    early = [file for file in files if file.copy.via not in ("cache", "default")]
    if host.runtime == "apptainer":
        return Winner(next((file for file in early if file.copy.via != "runpath"), None))
    if host.runtime in ("gke", "none"):
        return _without_ldconfig(
            search, [file for file in files if file in early or file.cached], host
        )
    if early:
        return Winner(early[0])
    hook = case.facts.nvidia.hook_compat if case.facts.nvidia and search.name == LIBCUDA else None
    if hook and host.driver and _hook_takes(hook, host.driver):
        return Winner(hook, by_hook=True)
    return Winner(next((file for file in files if file.ahead and host.runtime == "cdi"), None))


def winners(case: Case, host: Host) -> Iterator[Winner]:
    yield from dict.fromkeys(winner(case, search, host) for search in searches(case))


def compat_accepts(case: Case, compat: DriverFile, driver: str) -> bool | None:
    """Whether a forward-compatibility library runs on a kernel driver."""
    if not compat.version:
        return None
    if not at_least(compat.version, driver):
        return False
    branch = numbers(driver)[0]
    if compat.branches or branch == numbers(compat.version)[0]:
        return branch in (*compat.branches, numbers(compat.version)[0])
    toolkit = toolkit_of_driver(case, compat.version)
    # NVIDIA lists the branches that an image works on.
    listed = re.search(rf"driver>={branch}\b", case.facts.env.get("NVIDIA_REQUIRE_CUDA", ""))
    if (
        listed
        or branch in LONG_LIVED
        or (toolkit and numbers(toolkit.release) <= numbers(LAST_COMPAT.get(branch, "0")))
    ):
        return True
    return None


def effective_driver(case: Case, host: Host) -> str | None:
    """The user-mode driver, which decides what CUDA and PTX run. With several, the oldest."""
    compat = (
        found.file.version if found.file and found.file.kind == "compat" else ""
        for found in winners(case, host)
    )
    versions = [version or host.driver for version in compat] or [host.driver]
    return None if None in versions else min(filter(None, versions), key=numbers)


def _hook_takes(compat: DriverFile, driver: str) -> bool:
    """cmd/nvidia-cdi-hook/cudacompat in NVIDIA/nvidia-container-toolkit. It does not look at the GPU."""
    if compat.branches:
        return numbers(driver)[0] in compat.branches and not at_least(driver, compat.version)
    return numbers(compat.version)[:1] > numbers(driver)[:1]


def _without_ldconfig(search: DriverSearch, files: list[DriverFile], host: Host) -> Winner:
    if host.runtime == "gke" and (search.gke_entry or search.gke_rpath):
        before = ("preload", "rpath", *(() if search.gke_entry else ("ld_library_path",)))
        return Winner(
            next(
                (f for f in files if f.copy.via in before or 0 < f.copy.entry < search.gke_entry),
                None,
            )
        )
    if files and files[0].kind in ("driver", "injected") and host.runtime == "none":
        return Winner(None)
    return Winner(files[0], by_hook=files[0].by_toolkit) if files else Winner(None, found=False)
