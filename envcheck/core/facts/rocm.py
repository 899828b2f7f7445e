"""What ROCm's libraries need beside their own code, and the AMD GPUs of a node."""

from __future__ import annotations

from dataclasses import dataclass, field

from envcheck.core.facts.loading import Copy


@dataclass(frozen=True)
class Tensile:
    """The GEMM kernels that a loaded rocBLAS or hipBLASLt reads from files at first use."""

    library: str = ""
    folder: str = ""  # where it looks, whether or not that exists
    variable: str = ""  # the one that names the directory, if it is set
    targets: tuple[str, ...] = ()
    unknown: str = ""  # why the directory could not be read


@dataclass(frozen=True)
class SmiLoad:
    """What importing amdsmi does in one process."""

    importer: str = ""  # the import that brings it in; "amdsmi" for a process of its own
    library: Copy | None = None  # None if no candidate loads
    tried: tuple[str, ...] = ()  # the candidates before it, each with why it does not load
    # Functions that the binding looks up, and the library does not export
    lacks: tuple[str, ...] = ()
    survives: bool = False  # the importer catches the error, and goes on without amdsmi
    others: tuple[str, ...] = ()  # other builds of the library in the same process


@dataclass(frozen=True)
class SmiBinding:
    """The amdsmi package of the job's Python, and whether its library loads."""

    wrapper: str = ""  # the amdsmi_wrapper.py that comes first on sys.path
    binds: int = 0  # how many functions it looks up without condition
    loads: tuple[SmiLoad, ...] = ()
    unknown: str = ""


@dataclass(frozen=True)
class Rocm:
    """The files that ROCm's libraries need, and the AMD GPUs of a node."""

    tensile: tuple[Tensile, ...] = ()
    binding: SmiBinding | None = None  # None if the job's Python has no amdsmi
    # Of a node or a running container: the GPUs that the job may use, such as gfx90a:sramecc+
    node_targets: tuple[str, ...] = ()
    nodes: dict[str, str] = field(default_factory=dict)  # the same, by the number of their KFD node
    # The HIP that loads is Debian's, which runs some GPUs' code on their relatives
    patched_hip: bool = False
