"""Stand-ins for MPI, UCX and hwloc, with the names, symbols and layout of real installations."""

import zipfile

from tests.support.images import wheel

CALLS = ("MPI_Init", "MPI_Get_version", "MPI_Allreduce")
OPEN_MPI_FILES = {
    "4.0": ("40.20.5", "40.20.5"),
    "4.1": ("40.30.4", "40.30.2"),
    "5.0": ("40.40.7", "80.0.5"),
}
MPICH_FILES = {"3": "12.1.12", "4": "12.4.3", "5": "12.6.0"}
CUDA_MODULES = ("uct_cma", "uct_cuda", "ucm_cuda", "uct_ib")
LIBRARY_VERSION = """
int MPI_Get_library_version(char *text, int *length) {{
    static const char answer[] = "{}";
    for (*length = 0; (text[*length] = answer[*length]); ++*length);
    return 0;
}}
"""


def versioned(root, folder, stem, number, defines=(), **how):
    """A library under its full name, with the links for its soname and for the linker."""
    root.library(f"{folder}/{stem}.so.{number}", defines, **how)
    for name in (f"{stem}.so", f"{stem}.so.{number.partition('.')[0]}"):
        root.link(f"{folder}/{name}", f"{stem}.so.{number}")


def openmpi(root, prefix, version, *, cuda=False, enabled=None, rocm=False, ucx=None, defines=()):
    """`enabled` is what the parameter file sets. `ucx` is the prefix of a UCX to build with."""
    lib, modern = f"{prefix}/lib", int(version[0]) >= 5
    mpi_file, pal_file = OPEN_MPI_FILES[version[:3]]
    pal = {f"libopen-pal.so.{pal_file[:2]}": ["opal_init"]}
    flags = f"_Bool opal_built_with_cuda_support = {int(cuda)};\n"
    flags += f"_Bool opal_built_with_rocm_support = {int(rocm)};\n" * modern
    flags += f'const char opal_version_string[] = "{version}";\n'
    versioned(root, lib, "libopen-pal", pal_file, ["opal_init"], source=flags)
    source = (
        "char ompi_mpi_comm_self[8], ompi_mpi_comm_world[8];\n"
        f'const char ompi_version_string[] = "{version}";\n'
    )
    source += LIBRARY_VERSION.format(
        f"Open MPI v{version}, package: Open MPI Distribution, ident: {version}"
    )
    versioned(
        root, lib, "libmpi", mpi_file, [*CALLS, *defines], needs=pal, runpath=lib, source=source
    )
    parts = dict(
        zip(("MAJOR", "MINOR", "RELEASE"), version.partition("rc")[0].split("."), strict=True)
    )
    root.write(
        f"{prefix}/include/mpi.h",
        "#define OPEN_MPI 1\n"
        + "".join(f"#define OMPI_{part}_VERSION {value}\n" for part, value in parts.items()),
    )
    root.write(
        f"{prefix}/include/openmpi/mpiext/mpiext_cuda_c.h",
        f"#define MPIX_CUDA_AWARE_SUPPORT {int(cuda)}\n",
    )
    setting = "" if enabled is None else f"opal_cuda_support = {int(enabled)}\n"
    root.write(
        f"{prefix}/etc/openmpi-mca-params.conf",
        "# The default values of MCA parameters\n" + setting,
    )
    for name, built in (
        ("btl_smcuda", cuda),
        ("accelerator_cuda", cuda and modern),
        ("accelerator_rocm", rocm),
    ):
        if built:
            root.library(f"{lib}/openmpi/mca_{name}.so", [f"mca_{name}_component"])
    if ucx:
        needs = {"libucp.so.0": ["ucp_init_version"]}
        root.library(
            f"{lib}/openmpi/mca_pml_ucx.so",
            ["mca_pml_ucx_component"],
            needs=needs,
            runpath=f"{ucx}/lib",
        )
    program = "mpirun" if modern else "orterun"
    root.program(
        f"{prefix}/bin/{program}", needs=pal, runpath=lib, text="no-prterun-found" if modern else ""
    )
    for name in {"mpirun", "mpiexec"} - {program}:
        root.link(f"{prefix}/bin/{name}", program)


def mpich(
    root,
    prefix,
    version,
    *,
    cuda=False,
    banner="MPICH Version:      {}",
    macros=None,
    stem="libmpi",
):
    """`banner` and `macros` make it one of MPICH's derivatives."""
    source = LIBRARY_VERSION.format(banner.format(version))
    number = MPICH_FILES.get(version.partition(".")[0], "12.0.0")
    uses = {"needs": {"libcuda.so.1": ["cuPointerGetAttribute"]}} if cuda else {}
    versioned(root, f"{prefix}/lib", stem, number, [*CALLS, "MPIR_Dup_fn"], source=source, **uses)
    defined = macros or {"MPICH_VERSION": version}
    root.write(
        f"{prefix}/include/mpi.h",
        "".join(f'#define {name} "{value}"\n' for name, value in defined.items()),
    )
    root.program(f"{prefix}/bin/mpiexec.hydra", text="HYDRA build details:")
    for name in ("mpirun", "mpiexec"):
        root.link(f"{prefix}/bin/{name}", "mpiexec.hydra")


def ucx(root, prefix, version, modules=CUDA_MODULES):
    """`modules` are names without "lib" and ".so", such as "uct_cuda"; "cuda" means that too."""
    lib = f"{prefix}/lib"
    versioned(root, lib, "libucm", "0.0.0", ["ucm_init"])
    versioned(root, lib, "libucs", "0.0.0", ["ucs_init"], needs={"libucm.so.0": []}, runpath=lib)
    versioned(root, lib, "libuct", "0.0.0", ["uct_init"], needs={"libucs.so.0": []}, runpath=lib)
    source = f'const char *ucp_get_version_string(void) {{ return "{version}"; }}\n'
    needs = {"libuct.so.0": [], "libucs.so.0": []}
    versioned(
        root, lib, "libucp", "0.0.0", ["ucp_init_version"], needs=needs, runpath=lib, source=source
    )
    major, minor = version.split(".")[:2]
    header = f"#define UCP_API_MAJOR {major}\n#define UCP_API_MINOR {minor}\n"
    root.write(f"{prefix}/include/ucp/api/ucp_version.h", header)
    for module in modules:
        stem = module.removeprefix("lib").partition(".")[0]
        stem = stem if stem.startswith(("uct_", "ucm_")) else f"uct_{stem}"
        driver = {"libcuda.so.1": ["cuInit"]} if "cuda" in stem else {}
        versioned(
            root,
            f"{lib}/ucx",
            f"lib{stem}",
            "0.0.0",
            needs={"libucs.so.0": [], **driver},
            runpath=lib,
        )


def hwloc(root, prefix, version, *, cuda, plugin=False):
    """With `plugin`, CUDA's backend is a file of its own, as in Debian's packages."""
    built_in = {"needs": {"libnvidia-ml.so.1": ["nvmlInit_v2"]}} if cuda and not plugin else {}
    versioned(root, f"{prefix}/lib", "libhwloc", "15.4.1", ["hwloc_topology_init"], **built_in)
    if cuda and plugin:
        root.library(
            f"{prefix}/lib/hwloc/hwloc_cuda.so",
            ["hwloc_cuda_component"],
            needs={"libcuda.so.1": ["cuInit"]},
        )
    parts = zip(("MAJOR", "MINOR", "RELEASE"), version.split("."), strict=True)
    header = "".join(f"#define HWLOC_VERSION_{part} {value}\n" for part, value in parts)
    root.write(
        f"{prefix}/include/hwloc/autogen/config.h", f'#define HWLOC_VERSION "{version}"\n{header}'
    )


def mpi4py(root, soname="libmpi.so.40", version="3.1.4", calls=("MPI_Init",), **how):
    """A build from source: one extension, linked against one MPI."""
    root.extension("mpi4py/MPI.abi3.so", needs={soname: list(calls)}, **how)
    root.package("mpi4py", version)


def wheels(root, prefix, *requirements):
    """A virtual environment with real wheels. Those of MPI put their files in bin, lib and etc."""
    site = f"{prefix}/lib/python3.11/site-packages"
    root.write(f"{prefix}/pyvenv.cfg", "home = /usr/bin\nversion = 3.11.2\n")
    root.link(f"{prefix}/bin/python3", "/usr/bin/python3")
    for requirement in requirements:
        with zipfile.ZipFile(wheel(requirement, "--python-version=3.11")) as archive:
            for name in archive.namelist():
                _, is_data, below = name.partition(".data/data/")
                path = f"{prefix}/{below}" if is_data else f"{site}/{name}"
                if not name.endswith("/"):
                    root.write(path, archive.read(name))
                    root.at(path).chmod(0o755)
