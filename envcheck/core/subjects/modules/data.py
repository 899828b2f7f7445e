"""Environment modules and the Cray PE.

Sources: Debian's Lmod 8.6.19 and Environment Modules 5.2.0; reframe-hpc/reframe:reframe/utility/osext.py for
the release; the published environment of a node with Cray MPICH 9.0.1 for the folders. Read on 2026-12-25.
"""

from __future__ import annotations

from typing import NamedTuple

from envcheck.core.components.spec import ComponentSpec
from envcheck.core.subjects.mpi.data import CRAY_COMPILER

COMPONENTS: tuple[ComponentSpec, ...] = (
    ComponentSpec("cray-cdt", "Cray CDT", "subject", aliases=("cray-cpe",), names=("modules",)),
    ComponentSpec("prgenv", "PrgEnv", "subject", names=("modules",), named=True),
)


class System(NamedTuple):
    title: str
    variable: str  # names its command
    below_home: tuple[str, ...]  # its command, below MODULESHOME
    commands: tuple[str, ...]  # where packages put it
    path_files: tuple[str, ...]  # from which a login shell sets MODULEPATH
    listings: tuple[
        tuple[str, ...], ...
    ]  # arguments that list every module; later ones are for older releases
    ignored: str  # a pattern for the names that it passes over


LMOD = System(
    "Lmod",
    "LMOD_CMD",
    ("libexec/lmod",),
    tuple(
        f"{top}/lmod/lmod/libexec/lmod"
        for top in ("/usr/share", "/usr/local", "/opt/cray/pe", "/opt/apps", "/opt")
    ),
    ("/etc/lmod/modulespath", "/etc/lmod/.modulespath"),
    (("sh", "-t", "--show_hidden", "avail"),),
    r"\.(git|gitignore|svn|lua|DS_Store)|(#|\.#|__).*|.*[~#]|\..*\.swp",
)
TCL = System(
    "Environment Modules",
    "MODULES_CMD",
    ("libexec/modulecmd.tcl", "bin/modulecmd"),
    ("/usr/lib/modulecmd.tcl", "/usr/share/Modules/libexec/modulecmd.tcl", "/usr/bin/modulecmd"),
    ("/etc/environment-modules/modulespath", "/usr/share/Modules/init/.modulespath"),
    (("sh", "avail", "-t", "--all"), ("sh", "-t", "avail")),
    r"CVS|RCS|SCCS|\.(svn|git|SYNC|sos|modulecache)|#.*#|.*(~|,v)",
)
SYSTEMS = (LMOD, TCL)
VARIABLES = ("MODULEPATH", "LOADEDMODULES", "_LMFILES_", "MODULESHOME", "LMOD_CMD", "MODULES_CMD")
# For a plain and complete listing, which neither reads a stale cache nor writes one into the user's home
LISTING_ENV = {
    "LMOD_IGNORE_CACHE": "1",
    "LMOD_SHORT_TIME": "86400",
    "LMOD_REDIRECT": "no",
    "LMOD_PAGER": "none",
    "LMOD_COLORIZE": "no",
    "MODULES_PAGER": "",
    "MODULES_COLOR": "never",
    "MODULES_AVAIL_INDEPTH": "1",
    "MODULES_AVAIL_TERSE_OUTPUT": "modulepath:alias:sym:tag",
}

CRAY_PE = "/opt/cray/pe"
RELEASE_FILES = (f"{CRAY_PE}/cdt/default/modulerc", f"{CRAY_PE}/cpe/default/modulerc")
RELEASE_MODULES = ("cdt", "cdt-cuda", "cpe", "cpe-cuda")
PRGENVS = ("amd", "aocc", "cray", "cray-amd", "gnu", "gnu-amd", "intel", "nvhpc", "nvidia", "pgi")
# Links to the libraries of the default release, whatever modules are loaded
DEFAULT_FOLDERS = (f"{CRAY_PE}/lib64", f"{CRAY_PE}/lib64/cce", "/opt/cray/lib64")
# Cray MPICH 8 and later. Release 7 is libmpich_gnu_82 and so on, and has no GTL.
MPI_LIBRARY = rf"libmpi{CRAY_COMPILER}"
MPI_FOLDER = f"{CRAY_PE}/mpich"  # its libmpi.so.12, for programs that were built with another MPICH
GTL_LIBRARY = r"libmpi_gtl_(cuda|hsa|ze)"
