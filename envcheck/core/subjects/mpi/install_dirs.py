"""Works out where Open MPI looks for its own files, and compares that with where they are.

Its directories are compiled into libopen-pal, and only variables such as OPAL_PREFIX move them.
See opal/mca/installdirs, and `find_prterun` in ompi/tools/mpirun/main.c.
"""

from __future__ import annotations

import posixpath
import re
from typing import Mapping

from envcheck.core.context import TargetContext
from envcheck.core.facts.mpi import Misplacement, MpiLibrary
from envcheck.core.formats.elf_relocations import POINTER_SIZE, read_string_pointers
from envcheck.core.loader.binaries import Binary
from envcheck.core.subjects.mpi.settings import read_variable

# This exported structure ends with an `opal_install_dirs_t`, which has these fields.
_CONFIG_SYMBOL = "mca_installdirs_config_component"
_FIELDS = (
    "prefix",
    "exec_prefix",
    "bindir",
    "sbindir",
    "libexecdir",
    "datarootdir",
    "datadir",
    "sysconfdir",
    "sharedstatedir",
    "localstatedir",
    "libdir",
    "includedir",
    "infodir",
    "mandir",
    "pkgdatadir",
    "pkglibdir",
    "pkgincludedir",
)
_REFERENCE = re.compile(r"[$@]\{(\w+)\}")
_MAX_PATH_LENGTH = 4096
# The format from which mpirun makes that path. A build with an external PRRTE has none.
_PRTERUN_IN_BINDIR = rb"\0%s%sprterun\0"


class InstallDirs:
    """The directories of one libopen-pal, under the job's variables."""

    def __init__(self, context: TargetContext, opal: Binary) -> None:
        self._context = context
        self._opal = opal
        self._compiled_in = _read_compiled_in(context, opal)

    def find(self, field: str) -> str:
        """Return the directory that the job gets, or "" if the library does not tell."""
        return self._expand(field, self._context.env)

    def find_misplacement(
        self, library: MpiLibrary, has_component_path: bool
    ) -> Misplacement | None:
        """Return what an installation has and does not find, if anything."""
        if not self._compiled_in:
            return None

        components = "" if has_component_path else self._find_lost_components(library)
        prterun = self._find_lost_prterun(library)
        if not components and not prterun:
            return None

        searched = self.find("pkglibdir" if components else "bindir")
        variables = ["OPAL_PKGLIBDIR", "OPAL_LIBDIR"] if components else ["OPAL_BINDIR"]
        variables += ["OPAL_EXEC_PREFIX", "OPAL_PREFIX", "OPAL_DESTDIR"]

        return Misplacement(
            built_for=self._compiled_in["prefix"],
            setting=read_variable(self._context, *filter(self._context.env.get, variables)),
            searched=searched,
            components=components,
            stops_ranks=bool(components) and self._stops_ranks(components, searched),
            prterun=prterun,
            repair=self._find_repair(library, components),
        )

    def _find_lost_components(self, library: MpiLibrary) -> str:
        """Return the directory of an installation's components, unless it finds them or a copy."""
        searched = self.find("pkglibdir")
        candidates = [
            self._expand("pkglibdir", {"OPAL_PREFIX": library.prefix}),
            posixpath.join(posixpath.dirname(self._opal.path), "openmpi"),
        ]

        # A build with an absolute libdir would take another installation's for its own.
        inside = [path for path in candidates if path.startswith(library.prefix.rstrip("/") + "/")]
        own = next(filter(self._has_components, inside), "")
        if not own or self._is_same(own, searched):
            return ""

        if self._has_components(searched) and self._is_beside_same_release(searched):
            return ""
        return own

    def _stops_ranks(self, own: str, searched: str) -> bool:
        """Return whether MPI_Init fails. It only loses features if its core is built in."""
        if self._has_components(searched):
            return not self._is_beside(searched, self._opal.soname)
        return self._context.tree.is_file(f"{own}/mca_pml_ob1.so")

    def _find_lost_prterun(self, library: MpiLibrary) -> str:
        """Return the prterun of release 5 if its mpirun looks in another directory, in vain."""
        prterun = posixpath.join(library.prefix, "bin/prterun")
        mpirun = self._context.binaries.get(posixpath.join(library.prefix, "bin/mpirun"))
        if mpirun is None or "OMPI_PRTERUN" in self._context.env:
            return ""
        if not self._context.tree.is_file(prterun) or not mpirun.search(_PRTERUN_IN_BINDIR):
            return ""

        is_found = self._context.tree.is_file(posixpath.join(self.find("bindir"), "prterun"))
        return "" if is_found else prterun

    def _find_repair(self, library: MpiLibrary, components: str) -> dict[str, str]:
        """Return the variables to set, so that the installation finds its own files."""
        repair = {"OPAL_PREFIX": library.prefix}
        wanted = {"pkglibdir": components, "bindir": posixpath.join(library.prefix, "bin")}

        for field, directory in wanted.items():
            with_prefix = self._expand(field, {**self._context.env, **repair})
            if directory and not self._is_same(with_prefix, directory):
                repair[f"OPAL_{field.upper()}"] = directory

        return repair

    def _has_components(self, directory: str) -> bool:
        return bool(self._context.tree.glob(directory, "mca_*.so"))

    def _is_beside_same_release(self, components: str) -> bool:
        return self._is_beside(components, self._opal.name)

    def _is_beside(self, components: str, library_name: str) -> bool:
        """Return whether a library of this name is in the libdir that has these components."""
        libdir = posixpath.dirname(components)
        return self._context.tree.is_file(posixpath.join(libdir, library_name))

    def _is_same(self, first: str, second: str) -> bool:
        real_path = self._context.tree.realpath(first)
        return real_path is not None and real_path == self._context.tree.realpath(second)

    def _expand(self, field: str, env: Mapping[str, str]) -> str:
        def look_up(name: str) -> str:
            return env.get(f"OPAL_{name.upper()}") or self._compiled_in.get(name, "")

        path = look_up(field)
        for _ in _FIELDS:  # each round resolves one level of references
            path = _REFERENCE.sub(lambda match: look_up(match.group(1)), path)[:_MAX_PATH_LENGTH]

        if not path:
            return ""
        return posixpath.normpath(env.get("OPAL_DESTDIR", "") + path)


def _read_compiled_in(context: TargetContext, opal: Binary) -> dict[str, str]:
    """Return the directories as configure wrote them, such as "${prefix}/share", or none."""
    size = POINTER_SIZE * len(_FIELDS)

    with context.tree.open(opal.path) as blob:
        config = next(opal.symbols.definitions(blob, _CONFIG_SYMBOL), None)
        if config is None or config.size < size:
            return {}

        start = config.address + config.size - size
        values = read_string_pointers(blob, opal.elf, start, count=len(_FIELDS))

    directories = dict(zip(_FIELDS, values))
    return directories if directories["prefix"].startswith("/") else {}
