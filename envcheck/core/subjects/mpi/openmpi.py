"""Open MPI's GPU support: what was built, and what its parameters leave on."""

from __future__ import annotations

import posixpath
import re
from dataclasses import replace

from envcheck.core.context import TargetContext
from envcheck.core.facts.mpi import GpuSupport, MpiLibrary, Plugin, Setting, Ucx
from envcheck.core.filesystem import absolute
from envcheck.core.formats.elf import ElfError
from envcheck.core.formats.metadata import macros
from envcheck.core.formats.mpi_settings import mca_boolean, mca_parameters, selects
from envcheck.core.kinds import Stack
from envcheck.core.loader.binaries import Binary
from envcheck.core.subjects.context import CollectorContext
from envcheck.core.subjects.mpi.loaded import (
    LoadedMpi,
    embedded,
    first_file,
    home,
    read_settings,
    run_tool,
    variable,
)
from envcheck.core.subjects.mpi.ucx import Ucxs
from envcheck.core.version import numbers

# The old name is registered later, so it wins wherever it is set.
_CUDA_SUPPORT = ("mpi_cuda_support", "opal_cuda_support")
_PLUGIN_FOLDERS = ("openmpi", "openmpi3", "openmpi/lib/openmpi3")
_HEADER_FOLDERS = (
    "include/openmpi/mpiext",
    "include/openmpi/ompi/mpiext/cuda/c",
    "include/mpiext",
    "include",
)


class Parameters:
    """MCA parameters: the override file, then variables, then the user's file, then the installation's."""

    def __init__(self, context: TargetContext, folder: str) -> None:
        self._context = context
        listed = variable(context, "OMPI_MCA_mca_param_files", "OMPI_MCA_mca_base_param_files")
        files = [
            posixpath.join(home(context), ".openmpi/mca-params.conf"),
            f"{folder}/openmpi-mca-params.conf",
        ]
        override = [f"{folder}/openmpi-mca-params-override.conf"]
        if listed and listed.value == "none":
            files = override = []
        elif listed:
            files = [
                absolute(path, context.launch.workdir) for path in listed.value.split(",") if path
            ]
        self._override = read_settings(context, override, mca_parameters)
        self._files = read_settings(context, files, mca_parameters)

    def get(self, *names: str) -> Setting | None:
        found = [self._override.get(name) for name in names]
        found += [
            variable(self._context, f"OMPI_MCA_{name}") or self._files.get(name) for name in names
        ]
        return next(filter(None, found), None)

    def excluding(self, framework: str, component: str) -> Setting | None:
        setting = self.get(framework)
        return setting if setting and not selects(setting.value, component) else None


def examine(
    collector: CollectorContext, library: MpiLibrary, loaded: LoadedMpi, ucxs: Ucxs
) -> tuple[dict[Stack, GpuSupport], Ucx | None]:
    build = _Build(collector, library, loaded)
    ucx = build.ucx(ucxs)
    excluded = build.parameters.excluding("pml", "ucx")
    return {"cuda": build.cuda(), "rocm": build.rocm(ucx, excluded)}, None if excluded else ucx


class _Build:
    def __init__(self, collector: CollectorContext, library: MpiLibrary, loaded: LoadedMpi) -> None:
        self._collector = collector
        self._context = context = collector.context
        self._library = library
        self._loaded = loaded
        folder = posixpath.dirname(library.path)
        opal = loaded.needs("libopen-pal")
        beside = filter(
            None, map(context.binaries.get, context.tree.glob(folder, "libopen-pal.so*"))
        )
        self._opal = opal.binary if opal else next(beside, loaded.binary)
        self.parameters = Parameters(context, self._settings_folder())
        listed = self.parameters.get("mca_base_component_path", "mca_component_path")
        usual = [f"{folder}/{name}" for name in _PLUGIN_FOLDERS]
        self._folders = (
            [absolute(each, context.launch.workdir) for each in listed.value.split(":")]
            if listed
            else usual
        )

    def cuda(self) -> GpuSupport:
        built, evidence = self._built("cuda") or self._cuda_by_tool() or self._cuda_by_plugins()
        setting = self.parameters.get(*_CUDA_SUPPORT)
        enabled = mca_boolean(setting.value) if setting else built
        switch = "OMPI_MCA_opal_cuda_support=true"
        refused = setting is not None and enabled is None
        return self._with_accelerator(
            "cuda", GpuSupport(built, enabled, None, evidence, setting, switch, refused)
        )

    def rocm(self, ucx: Ucx | None, excluded: Setting | None) -> GpuSupport:
        """Before release 5, Open MPI knows nothing of ROCm and leaves such buffers to UCX."""
        stated = self._built("rocm")
        if stated is None and self._component("accelerator_rocm"):
            stated = True, "it has the component accelerator_rocm"
        if stated is not None:
            return self._with_accelerator(
                "rocm", GpuSupport(stated[0], stated[0], evidence=stated[1])
            )
        if numbers(self._library.version or "") >= (5,):
            return GpuSupport(False, False, evidence="it has no component accelerator_rocm")
        built = ucx is not None and "rocm" in ucx.modules
        has = (
            f"{ucx.path} has {'its' if built else 'no'} ROCm module"
            if ucx
            else "it has no component pml_ucx"
        )
        evidence = f"this release leaves ROCm to UCX, and {has}"
        return GpuSupport(
            built, built and not excluded, None, evidence, excluded, "OMPI_MCA_pml=ucx"
        )

    def ucx(self, ucxs: Ucxs) -> Ucx | None:
        path = self._component("pml_ucx")
        if path is not None:
            return ucxs.under(
                LoadedMpi(self._collector, self._context.binaries.load(path), self._loaded.replay)
            )
        if self._loaded.needs("libucs"):
            return ucxs.under(self._loaded)
        # Every build has ob1. Where not even that is in sight, neither would pml_ucx be.
        return None if self._component("pml_ob1") else ucxs.default(self._library.prefix)

    def _settings_folder(self) -> str:
        env = self._context.env
        fixed = embedded(self._opal, r"\0(/etc/openmpi[\w-]*)\0")
        prefix = env.get("OPAL_PREFIX") or self._library.prefix
        return (
            env.get("OPAL_SYSCONFDIR")
            or fixed
            or ("/etc/openmpi" if prefix == "/usr" else f"{prefix}/etc")
        )

    def _component(self, name: str) -> str | None:
        """The file that holds it, which may be one of the two main libraries."""
        inside = (
            each.path
            for each in (self._loaded.binary, self._opal)
            if each.defines(f"mca_{name}_component")
        )
        return next(inside, None) or first_file(self._context, self._folders, f"mca_{name}.so")

    def _with_accelerator(self, stack: Stack, support: GpuSupport) -> GpuSupport:
        """From release 5, all GPU support goes through one component."""
        path = self._component(f"accelerator_{stack}")
        if not support.built or not (path or self._component("accelerator_null")):
            return support
        support = replace(support, plugin=self._loaded.plugin(path) if path else Plugin())
        excluded = self.parameters.excluding("accelerator", stack)
        if excluded and support.enabled:
            return replace(
                support, enabled=False, setting=excluded, switch=f"OMPI_MCA_accelerator={stack}"
            )
        return support

    def _built(self, stack: Stack) -> tuple[bool, str] | None:
        """The configure line and the list of MPI extensions name CUDA even in builds without it."""
        name = f"opal_built_with_{stack}_support"
        if self._opal.defines(name):
            built = _flag(self._opal, name)
            return built, f"{name} is {str(built).lower()} in {self._opal.path}"
        folders = (posixpath.join(self._library.prefix, folder) for folder in _HEADER_FOLDERS)
        header = first_file(self._context, folders, f"mpiext_{stack}_c.h")
        macro = f"MPIX_{stack.upper()}_AWARE_SUPPORT"
        value = macros(self._context.tree.text(header) or "").get(macro) if header else None
        return None if value is None else (value != "0", f"{macro} is {value} in {header}")

    def _cuda_by_tool(self) -> tuple[bool, str] | None:
        # Asked for CUDA, the ompi_info of a build without it crashes too.
        calm = {f"OMPI_MCA_{name}": "0" for name in _CUDA_SUPPORT}
        tool = posixpath.join(self._library.prefix, "bin/ompi_info")
        answer = run_tool(self._context, [tool, "--parsable", "--all"], calm)
        found = re.search(r"built_with_cuda_support:value:(true|false)", answer)
        return (found.group(1) == "true", f"{tool} says {found.group()}") if found else None

    def _cuda_by_plugins(self) -> tuple[bool | None, str]:
        path = self._component("accelerator_cuda") or self._component("btl_smcuda")
        return (
            (True, f"it has {path}")
            if path
            else (None, "it has no flag, header or component that tells")
        )


def _flag(binary: Binary, name: str) -> bool:
    try:
        return bool(binary.constant(name))
    except ElfError:  # a false one lies in .bss, which the file does not hold
        return False
