"""Files in the target that take the place of the host's driver, and hosts whose driver is not found."""

from collections.abc import Iterator

from envcheck.core.facts.nvidia import DriverFile, DriverSearch
from envcheck.core.findings import Finding, Outcome, line
from envcheck.core.formats.sonames import stem
from envcheck.core.loader.host_libraries import DRIVER_NAMES, GKE_FOLDER
from envcheck.matrix import Host
from envcheck.model.case import Case
from envcheck.model.stacks import stacks_used
from envcheck.model.wording import base, copies, listed, undo
from envcheck.rules.engine.define import finding, rule
from envcheck.rules.engine.tags import Tag
from envcheck.rules.nvidia.overlay import searches, winner, winners

_ANY_HOST = Host("any", runtime="cdi")  # on which the most of the target's own files win


@rule("driver-stub")
def driver_stub(case: Case) -> Iterator[Finding]:
    """A link-time stub loads in place of the driver, or of another CUDA library.

    Cause: A `stubs` folder is on LD_LIBRARY_PATH, in an RPATH or in ld.so.conf, or a stub was linked or copied
    to `libcuda.so.1`. CUDA then fails with error 34 on a machine whose driver is sound. If only the unversioned
    `libcuda.so` is a stub, just the programs that open that name fail, so that warns.

    Fix: Keep stubs on LIBRARY_PATH, which only the linker reads, and delete links to them after the build.
    """
    said = False
    for name in DRIVER_NAMES:
        found = next(_stubs(case, name), None)
        if found and not (said and name == "libcuda.so"):
            said = True
            yield _stub(case, name, *found)
    loaded = {
        each.name: (entry, each) for entry in case.entry_points[::-1] for each in entry.libraries
    }
    for name, (entry, library) in loaded.items():
        if "/stubs/" in library.copy.path and name not in DRIVER_NAMES:
            message = (
                f"{entry.label} loads the link-time stub of {name}, whose functions do nothing."
            )
            yield finding(
                name,
                Outcome.FAIL,
                message,
                copies(case.facts, [("loads", library.copy)]),
                f"{undo(library.copy)}.",
            )


def _stubs(case: Case, name: str) -> Iterator[tuple[DriverSearch, DriverFile]]:
    for search in searches(case, name):
        for host in (*case.hosts("cuda"), _ANY_HOST):
            file = winner(case, search, host).file
            if file and file.kind == "stub":
                yield search, file


def _stub(case: Case, name: str, search: DriverSearch, file: DriverFile) -> Finding:
    evidence = copies(case.facts, [("loads", file.copy)])
    in_stubs = "stubs" in file.copy.folder.split("/") and file.copy.via in (
        "ld_library_path",
        "cache",
    )
    fix = (
        f"{undo(file.copy)}."
        if in_stubs
        else f"Delete {name} from {file.copy.folder or file.copy.path}."
    )
    if name == "libcuda.so":
        message = (
            "libcuda.so resolves to the link-time stub. Programs that open that name, and not libcuda.so.1, "
            "get error 34."
        )
        return finding(name, Outcome.WARN, message, evidence, fix)
    error = "error 34" if name == "libcuda.so.1" else '"Driver Not Loaded"'
    message = f"{search.by or 'A job'} gets the link-time stub of {name} ahead of the host's driver, and fails with {error}."
    return finding(name, Outcome.FAIL, message, evidence, fix)


@rule("driver-baked", tags=[Tag.DRIVER_MISMATCH])
def driver_baked(case: Case) -> Iterator[Finding]:
    """An image holds files of an NVIDIA driver.

    Cause: A driver package was installed in the image, or a GPU container was committed, which leaves empty
    files where the driver was mounted. The user-mode driver must match the host's kernel module exactly, so
    the image breaks on any other host. On a node, and in a running container, these files are right.

    Fix: Remove the driver's packages or files from the image. The container runtime brings the host's.
    """
    baked = baked_files(case)
    if baked:
        names = listed([base(path) for path in baked])
        versions = listed(sorted({file.version for file in baked.values() if file.version}))
        state = (
            "empty files"
            if all(file.kind == "empty" for file in baked.values())
            else f"driver {versions}".strip()
        )
        message = f"The image has its own {names} ({state}) on the search path, where the host's driver belongs."
        evidence = copies(case.facts, (("baked", file.copy) for file in baked.values()))
        yield finding(
            "driver",
            Outcome.FAIL,
            message,
            evidence,
            "Remove these files and their links, or the package that installed them, and run ldconfig.",
            subjects=dict.fromkeys(_name_for_waivers(case, path) for path in baked),
        )


def _name_for_waivers(case: Case, path: str) -> str:
    """Return the file's name, or its soname if a waiver uses that: libcuda.so.535.104.05 is loaded as libcuda.so.1."""
    soname = f"{stem(path)}.so.1"
    return soname if case.matrix.waivers_of("driver-baked", soname) else base(path)


def baked_files(case: Case) -> dict[str, DriverFile]:
    at_rest = case.facts.system.at_rest
    files = (
        file
        for name in DRIVER_NAMES[:2]
        for search in searches(case, name)
        for file in search.files
    )
    return {
        file.copy.path: file
        for file in files
        if file.kind == "empty" or (at_rest and file.kind == "driver")
    }


@rule("driver-path")
def driver_path(case: Case) -> Iterator[Finding]:
    """The host's driver is put where the job does not look.

    Cause: GKE mounts the driver at /usr/local/nvidia/lib64 and does not run ldconfig, so only LD_LIBRARY_PATH
    finds it. Docker, CDI and Apptainer each put theirs where it is found.

    Fix: Add /usr/local/nvidia/lib64 to LD_LIBRARY_PATH. If the pod sets that, pass it with `--env`.
    """
    for host in (
        case.hosts("cuda") if "cuda" in (*stacks_used(case), case.matrix.accelerator) else ()
    ):
        evidence = [
            line(
                "value",
                f"LD_LIBRARY_PATH={case.facts.env.get('LD_LIBRARY_PATH', '')}",
                variables=["LD_LIBRARY_PATH"],
            )
        ]
        if case.facts.nvidia is None:
            message = "Which libcuda.so.1 the job gets could not be looked at."
            yield finding(
                "libcuda.so.1",
                Outcome.UNKNOWN,
                message,
                (),
                "Make the library folders readable.",
                host=host,
            )
        elif all(found.found for found in winners(case, host)):
            if host.runtime == "gke":
                yield finding(
                    "libcuda.so.1", Outcome.PASS, f"{GKE_FOLDER} is on the search path.", host=host
                )
        elif host.runtime == "gke":
            message = f"GKE mounts the driver at {GKE_FOLDER}, which is not on LD_LIBRARY_PATH, so libcuda.so.1 is not found."
            fix = f"Add {GKE_FOLDER} to LD_LIBRARY_PATH. If the pod sets that, pass it with --env."
            yield finding("libcuda.so.1", Outcome.FAIL, message, evidence, fix, host=host)
        else:
            message = f"The kernel driver is {host.driver}, and libcuda.so.1 is on no search path."
            fix = "Install the driver's user-mode libraries, or start the container with the capability compute."
            yield finding("libcuda.so.1", Outcome.FAIL, message, evidence, fix, host=host)
