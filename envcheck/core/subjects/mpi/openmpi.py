"""Reads Open MPI's GPU support: what was built, and what its parameters leave turned on."""

from __future__ import annotations

import posixpath
import re
from dataclasses import replace

from envcheck.core.context import TargetContext
from envcheck.core.facts.mpi import GpuSupport, Misplacement, MpiLibrary, Plugin, Setting, Ucx
from envcheck.core.filesystem import absolute_path
from envcheck.core.formats.constants import parse_macros
from envcheck.core.formats.elf import ElfError
from envcheck.core.formats.mpi_settings import mca_boolean, mca_list_allows, mca_parameters
from envcheck.core.kinds import Stack
from envcheck.core.loader.binaries import Binary
from envcheck.core.subjects.context import CollectorContext
from envcheck.core.subjects.mpi.install_dirs import InstallDirs
from envcheck.core.subjects.mpi.loaded import LoadedLibrary
from envcheck.core.subjects.mpi.lookup import find_embedded, find_file
from envcheck.core.subjects.mpi.run_tool import run_tool
from envcheck.core.subjects.mpi.settings import find_home, read_settings_files, read_variable
from envcheck.core.subjects.mpi.ucx import UcxFinder
from envcheck.core.version import version_numbers

# Two names of one parameter. The old name is registered later, so it wins wherever it is set.
_CUDA_SUPPORT_NAMES = ("mpi_cuda_support", "opal_cuda_support")
_COMPONENT_PATH_NAMES = ("mca_base_component_path", "mca_component_path")

# Below the directory of the library
_COMPONENT_DIRECTORIES = ("openmpi", "openmpi3", "openmpi/lib/openmpi3")
# Below the prefix
_HEADER_DIRECTORIES = (
    "include/openmpi/mpiext",
    "include/openmpi/ompi/mpiext/cuda/c",
    "include/mpiext",
    "include",
)


def examine_open_mpi(
    collector: CollectorContext, library: MpiLibrary, loaded: LoadedLibrary, ucx_finder: UcxFinder
) -> MpiLibrary:
    """Return a library with its GPU support, its UCX, and those of its files that it misses."""
    installation = _OpenMpi(collector, library, loaded)
    ucx = installation.find_ucx(ucx_finder)
    ucx_excluded_by = installation.parameters.find_exclusion("pml", "ucx")

    support: dict[Stack, GpuSupport] = {
        "cuda": installation.read_cuda_support(),
        "rocm": installation.read_rocm_support(ucx, ucx_excluded_by),
    }
    return replace(
        library,
        gpu=support,
        ucx=ucx.path if ucx and not ucx_excluded_by else "",
        misplacement=installation.find_misplacement(),
    )


class _McaParameters:
    """Open MPI's parameters.

    The override file wins, then the variables, then the user's file, then the installation's.
    """

    def __init__(self, context: TargetContext, directory: str) -> None:
        self._context = context

        override_files = [f"{directory}/openmpi-mca-params-override.conf"]
        files = [
            posixpath.join(find_home(context), ".openmpi/mca-params.conf"),
            f"{directory}/openmpi-mca-params.conf",
        ]

        listed = read_variable(context, "OMPI_MCA_mca_param_files", "OMPI_MCA_mca_base_param_files")
        if listed and listed.value == "none":
            override_files = []
            files = []
        elif listed:
            workdir = context.launch.workdir
            files = [absolute_path(path, workdir) for path in listed.value.split(",") if path]

        self._overrides = read_settings_files(context, override_files, mca_parameters)
        self._from_files = read_settings_files(context, files, mca_parameters)

    def get(self, *names: str) -> Setting | None:
        """Return the setting that wins, given the names of one parameter."""
        for name in names:
            if name in self._overrides:
                return self._overrides[name]

        for name in names:
            setting = read_variable(self._context, f"OMPI_MCA_{name}") or self._from_files.get(name)
            if setting is not None:
                return setting
        return None

    def find_exclusion(self, framework: str, component: str) -> Setting | None:
        """Return the setting that keeps an MCA framework from using one of its components."""
        setting = self.get(framework)
        if setting is None or mca_list_allows(setting.value, component):
            return None
        return setting


class _OpenMpi:
    """One installation: its two main libraries, its components and its parameters."""

    def __init__(
        self, collector: CollectorContext, library: MpiLibrary, loaded: LoadedLibrary
    ) -> None:
        self._collector = collector
        self._context = collector.context
        self._library = library
        self._loaded = loaded

        self._opal = self._find_opal()
        self._install_dirs = InstallDirs(self._context, self._opal)
        self.parameters = _McaParameters(self._context, self._find_settings_directory())
        self._component_directories = self._find_component_directories()

    def read_cuda_support(self) -> GpuSupport:
        built, evidence = (
            self._read_build_flag("cuda")
            or self._ask_ompi_info_for_cuda()
            or self._infer_cuda_from_components()
        )

        setting = self.parameters.get(*_CUDA_SUPPORT_NAMES)
        enabled = mca_boolean(setting.value) if setting else built

        support = GpuSupport(
            built=built,
            enabled=enabled,
            evidence=evidence,
            setting=setting,
            switch="OMPI_MCA_opal_cuda_support=true",
            refused=setting is not None and enabled is None,
        )
        return self._add_accelerator("cuda", support)

    def read_rocm_support(self, ucx: Ucx | None, ucx_excluded_by: Setting | None) -> GpuSupport:
        build_flag = self._read_build_flag("rocm")
        if build_flag is None and self._find_component("accelerator_rocm"):
            build_flag = True, "it has the component accelerator_rocm"

        if build_flag is not None:
            built, evidence = build_flag
            support = GpuSupport(built=built, enabled=built, evidence=evidence)
            return self._add_accelerator("rocm", support)

        if version_numbers(self._library.version or "") >= (5,):
            evidence = "it has no component accelerator_rocm"
            return GpuSupport(built=False, enabled=False, evidence=evidence)

        return _read_rocm_support_of_ucx(ucx, ucx_excluded_by)

    def find_ucx(self, ucx_finder: UcxFinder) -> Ucx | None:
        path = self._find_component("pml_ucx")
        if path is not None:
            binary = self._context.binaries.load(path)
            component = LoadedLibrary(self._collector, binary, parent=self._loaded.simulation)
            return ucx_finder.find_loaded_by(component)

        if self._loaded.find_dependency("libucs"):
            return ucx_finder.find_loaded_by(self._loaded)

        # Every build has pml_ob1. Where not even that is in sight, pml_ucx would not be either.
        if self._find_component("pml_ob1"):
            return None
        return ucx_finder.find_default(self._library.prefix)

    def find_misplacement(self) -> Misplacement | None:
        has_component_path = self.parameters.get(*_COMPONENT_PATH_NAMES) is not None
        return self._install_dirs.find_misplacement(self._library, has_component_path)

    def _find_opal(self) -> Binary:
        """Return libopen-pal, or the MPI library itself if there is none."""
        linked = self._loaded.find_dependency("libopen-pal")
        nearby = self._context.tree.glob(posixpath.dirname(self._library.path), "libopen-pal.so*")
        if linked is not None:
            return linked.binary

        for path in nearby:
            binary = self._context.binaries.get(path)
            if binary is not None:
                return binary
        return self._loaded.binary

    def _find_settings_directory(self) -> str:
        env = self._context.env
        compiled_in = find_embedded(self._opal, r"\0(/etc/openmpi[\w-]*)\0")

        prefix = env.get("OPAL_PREFIX") or self._library.prefix
        default = "/etc/openmpi" if prefix == "/usr" else f"{prefix}/etc"
        return env.get("OPAL_SYSCONFDIR") or compiled_in or default

    def _find_component_directories(self) -> list[str]:
        setting = self.parameters.get(*_COMPONENT_PATH_NAMES)
        if setting is not None:
            workdir = self._context.launch.workdir
            return [absolute_path(directory, workdir) for directory in setting.value.split(":")]

        library_directory = posixpath.dirname(self._library.path)
        directories = [f"{library_directory}/{name}" for name in _COMPONENT_DIRECTORIES]

        # Where it really looks comes last: if that is not its own directory, mpi-prefix says so.
        return list(filter(None, [*directories, self._install_dirs.find("pkglibdir")]))

    def _find_component(self, name: str) -> str | None:
        """Return the file that holds a component, which may be one of the two main libraries."""
        for binary in (self._loaded.binary, self._opal):
            if binary.defines(f"mca_{name}_component"):
                return binary.path
        return find_file(self._context, self._component_directories, f"mca_{name}.so")

    def _add_accelerator(self, stack: Stack, support: GpuSupport) -> GpuSupport:
        """Return `support` with the accelerator component, which it needs from release 5 on."""
        path = self._find_component(f"accelerator_{stack}")
        if not support.built:
            return support
        if not path and not self._find_component("accelerator_null"):
            return support  # this release has no accelerator components

        plugin = self._loaded.try_plugin(path) if path else Plugin()
        support = replace(support, plugin=plugin)

        excluded_by = self.parameters.find_exclusion("accelerator", stack)
        if excluded_by and support.enabled:
            switch = f"OMPI_MCA_accelerator={stack}"
            return replace(support, enabled=False, setting=excluded_by, switch=switch)
        return support

    def _read_build_flag(self, stack: Stack) -> tuple[bool, str] | None:
        """Return whether a constant or a header says it was built for a stack, and the evidence.

        The configure line and the list of MPI extensions are no use: they name CUDA even in builds
        without it.
        """
        constant = f"opal_built_with_{stack}_support"
        if self._opal.defines(constant):
            built = _read_boolean_constant(self._opal, constant)
            return built, f"{constant} is {str(built).lower()} in {self._opal.path}"

        directories = [posixpath.join(self._library.prefix, name) for name in _HEADER_DIRECTORIES]
        header = find_file(self._context, directories, f"mpiext_{stack}_c.h")
        if header is None:
            return None

        macro = f"MPIX_{stack.upper()}_AWARE_SUPPORT"
        value = parse_macros(self._context.tree.text(header) or "").get(macro)
        if value is None:
            return None
        return value != "0", f"{macro} is {value} in {header}"

    def _ask_ompi_info_for_cuda(self) -> tuple[bool, str] | None:
        # If the job's settings ask for CUDA, the ompi_info of a build without it crashes too.
        cuda_off = {f"OMPI_MCA_{name}": "0" for name in _CUDA_SUPPORT_NAMES}
        tool = posixpath.join(self._library.prefix, "bin/ompi_info")
        output = run_tool(self._context, [tool, "--parsable", "--all"], extra_env=cuda_off)

        match = re.search(r"built_with_cuda_support:value:(true|false)", output)
        if match is None:
            return None
        return match.group(1) == "true", f"{tool} says {match.group()}"

    def _infer_cuda_from_components(self) -> tuple[bool | None, str]:
        path = self._find_component("accelerator_cuda") or self._find_component("btl_smcuda")
        if path:
            return True, f"it has {path}"
        return None, "it has no flag, header or component that indicates GPU support"


def _read_rocm_support_of_ucx(ucx: Ucx | None, excluded_by: Setting | None) -> GpuSupport:
    """Return the ROCm support of a release before 5, which leaves such buffers to UCX."""
    built = ucx is not None and "rocm" in ucx.modules
    if ucx is None:
        reason = "it has no component pml_ucx"
    elif built:
        reason = f"{ucx.path} has its ROCm module"
    else:
        reason = f"{ucx.path} has no ROCm module"

    return GpuSupport(
        built=built,
        enabled=built and not excluded_by,
        evidence=f"this release delegates ROCm support to UCX, and {reason}",
        setting=excluded_by,
        switch="OMPI_MCA_pml=ucx",
    )


def _read_boolean_constant(binary: Binary, name: str) -> bool:
    try:
        return bool(binary.read_constant(name))
    except ElfError:  # a false one lies in .bss, which the file does not hold
        return False
