"""Debian's real module systems, and stand-ins for the Cray PE."""

import subprocess

from tests.support.images import cached, run
from tests.support.needs import need_tool
from tests.support.roots import need_sandbox

TCL = "#%Module\n"
_TCL_PACKAGES = ("tcl", "tcl8.6", "libtcl8.6")
# The packages that the base lacks, and the command
SYSTEMS = {
    "lmod": (
        (
            "lmod",
            "lua5.3",
            "lua-filesystem",
            "lua-json",
            "lua-lpeg",
            "lua-posix",
            "lua-term",
            *_TCL_PACKAGES,
        ),
        "/usr/share/lmod/lmod/libexec/lmod",
    ),
    "environment-modules": (("environment-modules", *_TCL_PACKAGES), "/usr/lib/modulecmd.tcl"),
}
PE = "/opt/cray/pe"
MPI = "libmpi_gnu_91.so.12"
GTL = "libmpi_gtl_cuda.so.0"


def install(root, system):
    """From the root's own release, whichever this machine has."""
    folder = cached(f"bookworm-{system}", lambda path: _extract(path, SYSTEMS[system][0]))
    run("cp", "-a", "--remove-destination", f"{folder}/.", root.folder)


def _extract(path, packages):
    debs = path.with_name("debs")
    debs.mkdir()
    apt = 'APT_CONFIG="$MMDEBSTRAP_APT_CONFIG" apt-get -qq'
    hook = f"cd {debs} && {apt} update && {apt} download {' '.join(packages)}"
    options = ("--quiet", "--mode=chrootless", "--variant=extract", "--skip=check/chrootless")
    run(
        need_tool("mmdebstrap"),
        *options,
        f"--setup-hook={hook}",
        "bookworm",
        path.with_name("empty"),
    )
    for deb in debs.glob("*.deb"):
        run("dpkg-deb", "--extract", deb, path)


def really_load(root, system, *names):
    """The variables that the real `module load` sets; none if it refuses."""
    need_sandbox()
    script = f'eval "$({SYSTEMS[system][1]} sh load "$@")" && env -0'
    sandbox = [
        "bwrap",
        "--ro-bind",
        root.folder,
        "/",
        "--tmpfs",
        "/tmp",
        "--dev",
        "/dev",
        "--unshare-all",
    ]
    env = {"PATH": "/usr/bin:/bin", "HOME": "/tmp", **root.env}
    done = subprocess.run(
        [*sandbox, "sh", "-c", script, "sh", *names], env=env, capture_output=True, text=True
    )
    return dict(entry.split("=", 1) for entry in done.stdout.split("\0") if entry)


def cray(root, release, *modules):
    """A login shell with that CDT and those modules."""
    root.write(f"{PE}/cdt/{release}/modulerc", f"#%Module CDT {release}\n")
    root.env.update(MODULERCFILE=f"{PE}/cdt/{release}/modulerc", MODULEPATH=f"{PE}/modulefiles")
    root.env["LOADEDMODULES"] = ":".join(modules)
    for module in modules:
        root.write(f"{PE}/modulefiles/{module}", TCL)


def mpich(root, release, cuda=12, default=False):
    """Returns its part of CRAY_LD_LIBRARY_PATH."""
    files = (f"{PE}/mpich/{release}/ofi/gnu/9.1/lib/{MPI}", f"{PE}/mpich/{release}/gtl/lib/{GTL}")
    root.library(files[0], ["MPI_Init"])
    root.library(files[1], needs={f"libcudart.so.{cuda}": []})
    for file in files if default else ():
        root.link(f"{PE}/lib64/{file.rpartition('/')[2]}", file)
    return ":".join(file.rpartition("/")[0] for file in files)
