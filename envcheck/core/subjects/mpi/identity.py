"""Which MPI a library is, and which release. Its soname says little: three implementations use libmpi.so.12."""

from __future__ import annotations

import posixpath
import re
import sys
from typing import Iterator

from envcheck.core.components.versions import Clue
from envcheck.core.facts.mpi import Family, MpiLibrary
from envcheck.core.formats.metadata import macros
from envcheck.core.formats.sonames import library_name, stem
from envcheck.core.loader.binaries import Binary
from envcheck.core.process.protocol import script
from envcheck.core.subjects.context import CollectorContext
from envcheck.core.subjects.mpi.data import (
    BY_IMPLEMENTATION,
    CRAY_LIBRARY,
    FILE_RELEASES,
    IMPLEMENTATIONS,
    LIBRARY,
    VERSION,
    Implementation,
)
from envcheck.core.subjects.mpi.loaded import (
    by_default,
    embedded,
    links,
    native,
    prefix_of,
    run_tool,
)

_OPEN_MPI_MACROS = ("OMPI_MAJOR_VERSION", "OMPI_MINOR_VERSION", "OMPI_RELEASE_VERSION")
_LONGEST_VERSION = 64


def find_libraries(collector: CollectorContext) -> list[Binary]:
    """One for each installation. Wheels store links as copies, and ship a second library for the standard ABI."""
    loaded = [library.copy.path for entry in collector.entries for library in entry.libraries]
    paths = [
        p
        for p in (*loaded, *collector.inventory.paths)
        if "/libmpi" in p and re.fullmatch(LIBRARY, stem(p))
    ]
    chosen: dict[tuple[str, str], Binary] = {}
    for binary in sorted(
        native(collector, paths), key=lambda b: (b.path not in loaded, b.soname != b.name, b.name)
    ):
        folder = posixpath.dirname(binary.path)
        spare = stem(binary.path) == "libmpi_abi" and any(folder == known for known, _ in chosen)
        if binary.path in loaded or not spare:
            chosen.setdefault((folder, binary.soname), binary)
    return list(chosen.values())


def identify(collector: CollectorContext, binary: Binary, ask: bool = False) -> MpiLibrary:
    """With `ask`, the library's own answer comes before anything that its files say."""
    prefix = prefix_of(binary.path)
    answer = _ask(collector, binary) if ask else ""
    header = macros(collector.context.tree.text(posixpath.join(prefix, "include/mpi.h")) or "")
    row = marked(answer) or _by_content(binary) or _by_surroundings(collector, binary, header)
    version, source = (
        next(_clues(collector, binary, row, answer, header), (None, "")) if row else (None, "")
    )
    family = row.family if row else "mpich" if _has_mpich_abi(binary) else ""
    return MpiLibrary(
        path=binary.path,
        implementation=row.name if row else "",
        family=family,
        version=version,
        evidence=(source,) if source else (),
        prefix=prefix,
        default=by_default(collector, binary.soname) is binary,
        launcher=_own_launcher(collector, prefix, family),
    )


def marked(text: str) -> Implementation | None:
    return next((row for row in IMPLEMENTATIONS if re.search(row.marker, text)), None)


def marked_inside(binary: Binary) -> Implementation | None:
    """MPICH's help texts mention Open MPI, so that one is tried last."""
    rows = sorted(IMPLEMENTATIONS, key=lambda row: row.family == "openmpi")
    return next(
        (row for row in rows if any(binary.search(text.encode()) for text in _choices(row.marker))),
        None,
    )


def announced(row: Implementation, text: str) -> str | None:
    found = re.search(row.banner, text)
    return found.group(1).replace(" Update ", ".") if found else None


def bare_version(row: Implementation, binary: Binary) -> str | None:
    return embedded(binary, rf"\0{row.bare}\0") if row.bare else None


def _choices(marker: str) -> list[str]:
    """A pattern that starts with plain text is found many times faster than an alternation."""
    return [marker] if "(?:" in marker else marker.split("|")


def _ask(collector: CollectorContext, binary: Binary) -> str:
    python = collector.site.python.path if collector.site else sys.executable
    return run_tool(
        collector.context, [python, "-I", "-S", "-c", script("subjects.mpi.mpi_probe"), binary.path]
    )


def _by_content(binary: Binary) -> Implementation | None:
    if (
        binary.defines("ompi_mpi_comm_self")
        or binary.defines("ompi_mpi_comm_world")
        or links(binary, ["libopen-pal"])
    ):
        return BY_IMPLEMENTATION["openmpi"]
    if re.fullmatch(CRAY_LIBRARY, stem(binary.path)):
        return BY_IMPLEMENTATION["cray-mpich"]
    return marked_inside(binary)


def _by_surroundings(
    collector: CollectorContext, binary: Binary, header: dict[str, str]
) -> Implementation | None:
    if re.search(r"\.so\.[24]0$", binary.soname):
        return BY_IMPLEMENTATION["openmpi"]
    for row in IMPLEMENTATIONS:
        own = [name for name in row.macros if name != "MPICH_VERSION" or row.name == "mpich"]
        if (
            header.keys() & own
            or re.search(row.folder, binary.path)
            or collector.packages.owner(binary.path, row.packages)
        ):
            return row
    return BY_IMPLEMENTATION.get(
        "mpich" if stem(binary.path) == "libmpich" else _by_file_name(binary)[0]
    )


def _has_mpich_abi(binary: Binary) -> bool:
    """For a library with none of Open MPI's symbols, which the one other owner of this soname has."""
    return binary.soname.endswith(".so.12") or binary.defines("MPIR_Err_create_code")


def _by_file_name(binary: Binary) -> tuple[str, str]:
    name = library_name(binary.path)
    major, minor = [*(name.suffix if name else "").split("."), ""][:2]
    return FILE_RELEASES.get((major, minor), ("", ""))


def _clues(
    collector: CollectorContext,
    binary: Binary,
    row: Implementation,
    answer: str,
    header: dict[str, str],
) -> Iterator[Clue]:
    """Best first, and each read only if those before it gave nothing."""

    def clue(version: str | None, source: str) -> list[Clue]:
        found = re.match(rf"{VERSION}|\d+$", (version or "").replace(" Update ", "."))
        return [(found.group(), source)] if found else []

    yield from clue(announced(row, answer), "API call MPI_Get_library_version")
    for name in row.symbols:
        yield from clue(_exported_text(collector, binary, name), f"constant {name}")
    yield from clue(embedded(binary, row.banner), "embedded string")
    parts = [header.get(name, "") for name in _OPEN_MPI_MACROS]
    for stated in [".".join(parts)] if row.name == "openmpi" else map(header.get, row.macros):
        yield from clue(stated, "header mpi.h")
    yield from clue(bare_version(row, binary), "embedded string")
    package = collector.packages.owner(binary.path, row.packages)
    yield from clue(package.version, f"{package.manager} package {package.name}") if package else ()
    folder = re.search(row.folder, binary.path)
    yield from clue(folder.group(1), "folder name") if folder else ()
    owner, release = _by_file_name(binary)
    yield from clue(release, "file name") if owner == row.name else ()


def _exported_text(collector: CollectorContext, binary: Binary, name: str) -> str | None:
    with collector.context.tree.open(binary.path) as blob:
        for found in binary.symbols.definitions(blob, name):
            data = blob.read(binary.elf.offset(found.address), min(found.size, _LONGEST_VERSION))
            return data.partition(b"\0")[0].decode("utf-8", "replace")
    return None


def _own_launcher(collector: CollectorContext, prefix: str, family: Family) -> str:
    """Debian's MPIs share one prefix, where plain `mpirun` is an alternative that may be the other's."""
    names = [f"mpirun.{family}"] + ["mpirun", "mpiexec"] * (prefix != "/usr")
    return next(
        filter(
            None, (collector.context.which(posixpath.join(prefix, "bin", name)) for name in names)
        ),
        "",
    )
