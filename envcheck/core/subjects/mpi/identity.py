"""Finds the MPI libraries, and tells the implementation and the release of each.

The soname says little: three implementations use libmpi.so.12.
"""

from __future__ import annotations

import posixpath
import re
import sys
from typing import Iterator

from envcheck.core.facts.mpi import Family, MpiLibrary
from envcheck.core.formats.constants import parse_macros
from envcheck.core.formats.sonames import library_name, stem
from envcheck.core.loader.binaries import Binary
from envcheck.core.process.protocol import read_probe_script
from envcheck.core.subjects.context import CollectorContext
from envcheck.core.subjects.mpi.data import (
    CRAY_LIBRARY_NAME,
    IMPLEMENTATIONS,
    IMPLEMENTATIONS_BY_NAME,
    LIBRARY_NAME,
    RELEASES_BY_FILE_SUFFIX,
    VERSION,
    Implementation,
)
from envcheck.core.subjects.mpi.lookup import (
    find_by_default_search,
    find_embedded,
    find_linked,
    install_prefix,
    read_native_binaries,
)
from envcheck.core.subjects.mpi.run_tool import run_tool

_OPEN_MPI_VERSION_MACROS = ("OMPI_MAJOR_VERSION", "OMPI_MINOR_VERSION", "OMPI_RELEASE_VERSION")
_OPEN_MPI_SONAME_ENDINGS = r"\.so\.[24]0$"
_MAX_VERSION_BYTES = 64


def find_libraries(collector: CollectorContext) -> list[Binary]:
    """Return one library for each installation of MPI.

    Wheels store links as copies, and ship a second library for the standard ABI.
    """
    loaded = [library.copy.path for entry in collector.entries for library in entry.libraries]
    paths = [path for path in (*loaded, *collector.inventory.paths) if _is_mpi_library(path)]

    def preference(binary: Binary) -> tuple[bool, bool, str]:
        return binary.path not in loaded, binary.soname != binary.name, binary.name

    chosen: dict[tuple[str, str], Binary] = {}
    directories = set()
    for binary in sorted(read_native_binaries(collector, paths), key=preference):
        directory = posixpath.dirname(binary.path)
        is_second_library = stem(binary.path) == "libmpi_abi" and directory in directories
        if binary.path in loaded or not is_second_library:
            chosen.setdefault((directory, binary.soname), binary)
            directories.add(directory)

    return list(chosen.values())


def identify_library(
    collector: CollectorContext, binary: Binary, call_it: bool = False
) -> MpiLibrary:
    """Return which MPI a library is. With `call_it`, its own answer comes before its files."""
    prefix = install_prefix(binary.path)
    banner = _call_get_library_version(collector, binary) if call_it else ""
    header = parse_macros(
        collector.context.tree.text(posixpath.join(prefix, "include/mpi.h")) or ""
    )

    implementation = (
        find_marker_in_text(banner)
        or _identify_by_content(binary)
        or _identify_by_surroundings(collector, binary, header)
    )

    family: Family = ""
    version = None
    evidence: tuple[str, ...] = ()
    if implementation is not None:
        family = implementation.family
        candidates = _read_versions(collector, binary, implementation, banner=banner, header=header)
        version, evidence = _choose_version(candidates)
    elif _has_mpich_abi(binary):
        family = "mpich"

    return MpiLibrary(
        path=binary.path,
        implementation=implementation.name if implementation else "",
        family=family,
        version=version,
        evidence=evidence,
        prefix=prefix,
        default=find_by_default_search(collector, binary.soname) is binary,
        launcher=_find_installed_launcher(collector, prefix, family),
        needs_pmix=family == "mpich" and _speaks_only_pmix(binary),
    )


def find_marker_in_text(text: str) -> Implementation | None:
    """Return the implementation whose marker a text holds."""
    for implementation in IMPLEMENTATIONS:
        if re.search(implementation.marker, text):
            return implementation
    return None


def find_marker_in_binary(binary: Binary) -> Implementation | None:
    """Return the implementation whose marker is in a binary's constant data."""
    # MPICH's help texts mention Open MPI, so that one is tried last.
    for implementation in sorted(IMPLEMENTATIONS, key=lambda row: row.family == "openmpi"):
        for pattern in _split_alternatives(implementation.marker):
            if binary.search(pattern.encode()):
                return implementation
    return None


def parse_banner(implementation: Implementation, text: str) -> str | None:
    """Return the version in the output of MPI_Get_library_version or `mpirun --version`."""
    match = re.search(implementation.banner, text)
    if match is None:
        return None
    return match.group(1).replace(" Update ", ".")


def find_bare_version(implementation: Implementation, binary: Binary) -> str | None:
    """Return the string in a binary that is the version and nothing else."""
    if not implementation.bare_version:
        return None
    return find_embedded(binary, rf"\0{implementation.bare_version}\0")


def _is_mpi_library(path: str) -> bool:
    return "/libmpi" in path and re.fullmatch(LIBRARY_NAME, stem(path)) is not None


def _split_alternatives(marker: str) -> list[str]:
    """Split "a|b". A pattern that starts with plain text is found many times faster."""
    if "(?:" in marker:
        return [marker]
    return marker.split("|")


def _call_get_library_version(collector: CollectorContext, binary: Binary) -> str:
    python = (
        collector.python_environment.python.path if collector.python_environment else sys.executable
    )
    argv = [python, "-I", "-S", "-c", read_probe_script("subjects.mpi.mpi_probe"), binary.path]
    return run_tool(collector.context, argv)


def _identify_by_content(binary: Binary) -> Implementation | None:
    if (
        binary.defines("ompi_mpi_comm_self")
        or binary.defines("ompi_mpi_comm_world")
        or find_linked(binary, ["libopen-pal"])
    ):
        return IMPLEMENTATIONS_BY_NAME["openmpi"]
    if re.fullmatch(CRAY_LIBRARY_NAME, stem(binary.path)):
        return IMPLEMENTATIONS_BY_NAME["cray-mpich"]
    return find_marker_in_binary(binary)


def _identify_by_surroundings(
    collector: CollectorContext, binary: Binary, header: dict[str, str]
) -> Implementation | None:
    """Return the implementation by a library's name, its mpi.h, its directory or its package."""
    if re.search(_OPEN_MPI_SONAME_ENDINGS, binary.soname):
        return IMPLEMENTATIONS_BY_NAME["openmpi"]

    for implementation in IMPLEMENTATIONS:
        distinctive_macros = set(implementation.macros)
        if implementation.name != "mpich":
            distinctive_macros.discard("MPICH_VERSION")

        if (
            header.keys() & distinctive_macros
            or re.search(implementation.directory, binary.path)
            or collector.packages.find_owner(binary.path, implementation.packages)
        ):
            return implementation

    if stem(binary.path) == "libmpich":
        return IMPLEMENTATIONS_BY_NAME["mpich"]
    name, _ = _identify_by_file_suffix(binary)
    return IMPLEMENTATIONS_BY_NAME.get(name)


def _identify_by_file_suffix(binary: Binary) -> tuple[str, str]:
    """Return the implementation and the release that the numbers after ".so" tell, or two ""."""
    name = library_name(binary.path)
    suffix = name.suffix if name else ""

    major, _, rest = suffix.partition(".")
    minor = rest.partition(".")[0]
    return RELEASES_BY_FILE_SUFFIX.get((major, minor), ("", ""))


def _has_mpich_abi(binary: Binary) -> bool:
    """Return whether a library that has none of Open MPI's symbols is of MPICH's family."""
    # Only Open MPI shares this soname with that family.
    return binary.soname.endswith(".so.12") or binary.defines("MPIR_Err_create_code")


def _speaks_only_pmix(binary: Binary) -> bool:
    """Return whether a library of MPICH's family has an external PMIx client, and no other.

    MPICH's own client, which Hydra serves, reads PMI_FD. See src/pmi/src/pmi_util.c.
    """
    imported = {reference.name for reference in binary.references}
    if "PMIx_Init" not in imported or imported & {"PMI_Init", "PMI2_Init"}:
        return False
    return binary.search(rb"PMI_FD") is None


def _choose_version(
    candidates: Iterator[tuple[str | None, str]],
) -> tuple[str | None, tuple[str, ...]]:
    """Return the version that the first usable candidate starts with, and its source."""
    for text, source in candidates:
        match = re.match(rf"{VERSION}|\d+$", (text or "").replace(" Update ", "."))
        if match:
            return match.group(), (source,)
    return None, ()


def _read_versions(
    collector: CollectorContext,
    binary: Binary,
    implementation: Implementation,
    *,
    banner: str,
    header: dict[str, str],
) -> Iterator[tuple[str | None, str]]:
    """Yield each text that may be the version, with its source. The best comes first."""
    yield parse_banner(implementation, banner), "API call MPI_Get_library_version"

    for symbol in implementation.version_symbols:
        yield _read_exported_string(collector, binary, symbol), f"constant {symbol}"
    yield find_embedded(binary, implementation.banner), "embedded string"

    if implementation.name == "openmpi":
        parts = [header.get(macro, "") for macro in _OPEN_MPI_VERSION_MACROS]
        yield ".".join(parts), "header mpi.h"
    else:
        for macro in implementation.macros:
            yield header.get(macro), "header mpi.h"

    yield find_bare_version(implementation, binary), "embedded string"

    package = collector.packages.find_owner(binary.path, implementation.packages)
    if package:
        yield package.version, f"{package.manager} package {package.name}"

    match = re.search(implementation.directory, binary.path)
    if match:
        yield match.group(1), "directory name"

    name, release = _identify_by_file_suffix(binary)
    if name == implementation.name:
        yield release, "file name"


def _read_exported_string(collector: CollectorContext, binary: Binary, name: str) -> str | None:
    with collector.context.tree.open(binary.path) as blob:
        symbol = next(iter(binary.symbols.definitions(blob, name)), None)
        if symbol is None:
            return None
        data = blob.read(binary.elf.offset(symbol.address), min(symbol.size, _MAX_VERSION_BYTES))

    return data.partition(b"\0")[0].decode("utf-8", "replace")


def _find_installed_launcher(collector: CollectorContext, prefix: str, family: Family) -> str:
    """Return the launcher that was installed with a library, or ""."""
    names = [f"mpirun.{family}"]
    # Debian's MPIs share /usr, where plain `mpirun` is an alternative that may be another MPI's.
    if prefix != "/usr":
        names += ["mpirun", "mpiexec"]

    for name in names:
        path = collector.context.which(posixpath.join(prefix, "bin", name))
        if path:
            return path
    return ""
