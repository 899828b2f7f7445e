"""Environment modules and the Cray PE.

Sources: Debian's Lmod 8.6.19 and Environment Modules 5.2.0;
reframe-hpc/reframe:reframe/utility/osext.py for the release; the published environment of a node
with Cray MPICH 9.0.1 for the directories. Read on 2026-12-25.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from envcheck.core.components.spec import ComponentSpec
from envcheck.core.subjects.mpi.data import CRAY_COMPILER

COMPONENTS: tuple[ComponentSpec, ...] = (
    ComponentSpec(
        name="cray-cdt",
        title="Cray CDT",
        source="subject",
        aliases=("cray-cpe",),
        names=("modules",),
    ),
    ComponentSpec(name="prgenv", title="PrgEnv", source="subject", names=("modules",), named=True),
)


class ModuleSystem(NamedTuple):
    """An implementation of the `module` command."""

    title: str
    command_variable: str  # the variable that names its command
    commands_in_home: tuple[str, ...]  # where its command is, below MODULESHOME
    packaged_commands: tuple[str, ...]  # where packages put its command
    path_files: tuple[str, ...]  # from which a login shell sets MODULEPATH
    # Arguments that list every module. Later ones are for older releases.
    listing_arguments: tuple[tuple[str, ...], ...]
    ignored_names: str  # a pattern for the names of the files that it passes over


LMOD = ModuleSystem(
    title="Lmod",
    command_variable="LMOD_CMD",
    commands_in_home=("libexec/lmod",),
    packaged_commands=(
        "/usr/share/lmod/lmod/libexec/lmod",
        "/usr/local/lmod/lmod/libexec/lmod",
        "/opt/cray/pe/lmod/lmod/libexec/lmod",
        "/opt/apps/lmod/lmod/libexec/lmod",
        "/opt/lmod/lmod/libexec/lmod",
    ),
    path_files=("/etc/lmod/modulespath", "/etc/lmod/.modulespath"),
    listing_arguments=(("sh", "-t", "--show_hidden", "avail"),),
    ignored_names=r"\.(git|gitignore|svn|lua|DS_Store)|(#|\.#|__).*|.*[~#]|\..*\.swp",
)
TCL = ModuleSystem(
    title="Environment Modules",
    command_variable="MODULES_CMD",
    commands_in_home=("libexec/modulecmd.tcl", "bin/modulecmd"),
    packaged_commands=(
        "/usr/lib/modulecmd.tcl",
        "/usr/share/Modules/libexec/modulecmd.tcl",
        "/usr/bin/modulecmd",
    ),
    path_files=("/etc/environment-modules/modulespath", "/usr/share/Modules/init/.modulespath"),
    listing_arguments=(("sh", "avail", "-t", "--all"), ("sh", "-t", "avail")),
    ignored_names=r"CVS|RCS|SCCS|\.(svn|git|SYNC|sos|modulecache)|#.*#|.*(~|,v)",
)
SYSTEMS = (LMOD, TCL)

# The variables by which a module system shows in a job's environment
VARIABLES = ("MODULEPATH", "LOADEDMODULES", "_LMFILES_", "MODULESHOME", "LMOD_CMD", "MODULES_CMD")
# For a plain and complete listing, which neither reads a stale cache nor writes one into the user's
# home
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
DEFAULT_RELEASE_DIRECTORIES = (f"{CRAY_PE}/lib64", f"{CRAY_PE}/lib64/cce", "/opt/cray/lib64")

# Cray MPICH 8 and later. Release 7 is libmpich_gnu_82 and so on, and has no GTL.
MPI_LIBRARY = re.compile(rf"libmpi{CRAY_COMPILER}")
# It holds a libmpi.so.12, for programs that were built with another MPICH.
MPI_DIRECTORY = f"{CRAY_PE}/mpich"
# The GPU transport layer (GTL) of Cray MPICH
GTL_LIBRARY = re.compile(r"libmpi_gtl_(cuda|hsa|ze)")
GTL_FILES = ("libmpi_gtl_cuda.so.0", "libmpi_gtl_hsa.so.0")
