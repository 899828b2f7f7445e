"""The compilers that make GPU code while the job runs, and who uses each."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Sequence

from envcheck.core.compat import Literal
from envcheck.core.facts.loading import Need

CompilerKind = Literal["ptxas", "nvcc", "nvrtc", "nvvm", "hiprtc"]

# "cc1plus" is the part of GCC that compiles C++, and comgr is the library behind hiprtc. nvcc runs
# cicc and then ptxas, and finds them through its "profile".
PartName = Literal[
    "host compiler", "cc1plus", "headers", "crt", "libdevice", "comgr", "cicc", "ptxas", "profile"
]

# "unable" says nothing about the compiler: the build could not be tried, or did not end in time.
BuildResult = Literal["built", "refused", "unable"]


@dataclass(frozen=True)
class CompilerPart:
    """A file without which a compiler builds nothing."""

    name: PartName
    path: str | None  # of the headers, their directory
    wanted: str = ""  # the name that was looked for, such as cuda_fp16.h
    searched: tuple[str, ...] = ()
    version: str = ""  # of a program of the toolkit


@dataclass(frozen=True)
class TrialBuild:
    """What came of really building one small kernel."""

    arch: str  # such as sm_90 or gfx942; empty for the compiler's default
    result: BuildResult
    detail: str = ""


@dataclass(frozen=True)
class Compiler:
    """The copy of a compiler that a package would run."""

    kind: CompilerKind
    path: str | None  # None if the package would find none
    version: str = ""  # empty if it is not known, or if the compiler's component has it
    variable: str = ""  # setting this one chooses another copy
    searched: tuple[str, ...] = ()
    parts: tuple[CompilerPart, ...] = ()
    options: tuple[str, ...] = ()  # those of the package that a trial build must repeat
    processors: tuple[str, ...] = ()  # of hiprtc: the AMD GPUs that it knows
    # Of nvcc: the major of its host GCC, and the newest that it accepts. 0 if not known
    gcc: int = 0
    newest_gcc: int = 0
    builds: tuple[TrialBuild, ...] = ()

    @property
    def missing_parts(self) -> list[CompilerPart]:
        return [part for part in self.parts if part.path is None]

    @property
    def refuses_gcc(self) -> bool:
        return 0 < self.newest_gcc < self.gcc

    def find_build(self, arch: str) -> TrialBuild | None:
        """Return the trial build for exactly this architecture, if there was one."""
        return next((build for build in self.builds if build.arch == arch), None)


@dataclass(frozen=True)
class CompilerUse:
    """A package or program that may compile GPU code while the job runs."""

    user: str
    compiler: Compiler
    need: Need = "optional"
    compiles_all_kernels: bool = False  # it has no others, and is built on no framework
    modules: tuple[str, ...] = ()  # a job that imports one of these compiles
    builds_extensions: bool = False  # of a framework, whose CUDA they then share
    loads_ptx: bool = False  # it takes PTX from the compiler, and leaves the rest to the driver
    refused_from: str = ""  # the first release of the compiler that is too new for the package
    # It uses this compiler for the compute capabilities in this range. 0 is no limit.
    from_sm: int = 0
    below_sm: int = 0

    def is_imported(self, imports: Sequence[str]) -> bool:
        """Return whether one of these imports is a module that compiles, or is inside one."""
        return any(f"{name}.".startswith(f"{own}.") for name in imports for own in self.modules)

    def is_direct(self, imports: Sequence[str]) -> bool:
        """Return whether the job uses the package for its own sake."""
        packages = {name.partition(".")[0] for name in imports}
        return self.need == "direct" or self.user in packages

    def is_certain(self, imports: Sequence[str]) -> bool:
        """Return whether a job with these imports cannot use the GPU without the compiler."""
        if self.is_imported(imports):
            return True
        return self.compiles_all_kernels and self.is_direct(imports)

    def serves(self, arch: str) -> bool:
        """Return whether the package would use this compiler on a GPU of this architecture."""
        if self.compiler.kind == "hiprtc":
            return arch.startswith("gfx")
        if self.compiler.kind == "nvvm" or not arch.startswith("sm_"):
            return False  # NVVM's users pick the nearest target that it knows

        sm = int(arch[len("sm_") :])
        return self.from_sm <= sm and (not self.below_sm or sm < self.below_sm)
