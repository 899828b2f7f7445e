"""Entry points, and what they load."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum

from envcheck.core.compat import Literal
from envcheck.core.kinds import ProcessEnd

# How the loader gets to a file
Route = Literal[
    "rpath",
    "runpath",
    "ld_library_path",
    "cache",
    "default",
    "preload",
    "path",  # it is opened by its full path
    "package",  # its Python package loads it first
    "earlier",  # another of the job's imports has already loaded it under that name
    "observed",  # it was seen in the real process
    "elsewhere",  # it is on no search path
]

ProblemKind = Literal[
    "missing", "empty", "invalid", "unreadable", "version", "symbol", "execstack", "obstacle"
]

# Why a search went past a file
PassedOver = Literal[
    "dangling",
    "denied",
    "foreign",  # it is for another CPU
    "stale",  # ld.so.cache lists it, and it is gone
    "uncached",  # it is in a directory of ld.so.conf, and not in ld.so.cache
]

# What kind of file is missing, where it is not an ordinary library
Absence = Literal[
    "installed",  # a package installed it, and it is gone
    "unbuilt",  # a package was built without it
    "interpreter",  # a script's first line names it
]
_ABSENCES: tuple[Absence, ...] = ("installed", "unbuilt", "interpreter")

StringAbi = Literal["old-abi", "new-abi"]
_STRING_ABIS: tuple[StringAbi, ...] = ("old-abi", "new-abi")


ProbeResult = Literal[
    "ok",
    "exception",
    "crash",
    "exit",
    "hang",
    "slow",  # it ran out of time, and had not stalled
    "driver",  # it stopped because there is no GPU
    "error",  # it could not be started
]

# "installed" stands for libraries that nothing loads yet.
EntryKind = Literal["interpreter", "import", "extension", "command", "installed"]

# A "declared" entry point is looked at only because the plan names it.
Origin = Literal["core", "discovered", "declared"]

# How much the job needs an entry point
Need = Literal[
    "direct",  # the job imports its package; with no job, nothing else accounts for that package
    "required",  # a chain of requirements leads to it
    "optional",  # an extra, an import under a condition or a name in some code leads to it
    "none",
]

# What native code has to do with the GPU or MPI. "framework" is a framework's libraries, and
# "kernels" is device code in the file itself.
Use = Literal["cuda", "rocm", "mpi", "framework", "kernels"]


# How the detail starts, for an extension that is invalid because it is for another Python
OTHER_PYTHON_PREFIX = "it is built for Python"


@dataclass(frozen=True)
class Copy:
    """One file that has a library's name, and how the loader gets to it."""

    path: str  # without links
    via: Route
    folder: str = ""  # the element of the search path, as written
    # The file whose RPATH or RUNPATH it is, the setting that preloads it, or the earlier import
    owner: str = ""
    entry: int = 0  # position in LD_LIBRARY_PATH, from 1


@dataclass(frozen=True)
class Library:
    """A library that a process loads."""

    name: str
    copy: Copy
    needed_by: str = ""
    hidden: tuple[Copy, ...] = ()  # other files that the same search would have found later
    late: bool = False  # opened at first use, not by the import


class Obstacle(str, Enum):
    """Why a file cannot be run or imported, whatever libraries there are.

    The comment on a member says what the problem's `detail` holds.
    """

    DANGLING_LINK = "dangling-link"  # where it points
    NOT_A_FILE = "not-a-file"  # what it is
    NOT_EXECUTABLE = "not-executable"
    EMPTY = "empty"
    LFS_POINTER = "lfs-pointer"
    OTHER_SYSTEM = "other-system"  # the operating system
    SHARED_LIBRARY = "shared-library"
    NO_SHEBANG = "no-shebang"
    LONG_SHEBANG = "long-shebang"
    BYTE_ORDER_MARK = "byte-order-mark"
    CARRIAGE_RETURN = "carriage-return"
    ENV_ARGUMENTS = "env-arguments"  # the rest of the first line
    ENV_CANNOT_SPLIT = "env-cannot-split"  # the path of env
    NESTED_SCRIPTS = "nested-scripts"
    OTHER_PYTHON = "other-python"  # what it is built for, and what the job has
    NOT_SOURCE = "not-source"
    NO_INIT_FUNCTION = "no-init-function"  # the function
    NO_STDLIB = "no-stdlib"
    INCOMPLETE_STDLIB = "incomplete-stdlib"  # the file that it lacks
    # The driver's library. Only rules make this one, as it depends on the matrix.
    NO_DRIVER = "no-driver"


@dataclass(frozen=True)
class Problem:
    """Why a library or a program does not load."""

    kind: ProblemKind
    consumer: str  # the file that needs something
    name: str  # the library concerned; empty for symbols that cannot be traced to one
    provider: Copy | None = None  # the copy that the loader takes
    lacks: tuple[str, ...] = ()  # symbols or symbol versions, the first few
    lacks_count: int = 0
    lazy: bool = False  # the import or start goes through, and the first use fails
    better: tuple[Copy, ...] = ()  # copies that would do, and lose or are out of reach
    others: tuple[str, ...] = ()  # files of the same library under another soname
    searched: tuple[str, ...] = ()
    passed: dict[str, PassedOver] = field(default_factory=dict)  # by path
    # For people, such as why a file is invalid. Stored facts also keep here what the properties
    # below tell.
    detail: str = ""
    obstacle: Obstacle | None = None  # for the kind "obstacle". `name` is then the file at fault
    by_name: bool = False  # `consumer` does not link the library, and only has its name
    owner: str = ""  # the distribution that installed a file that is gone

    @property
    def path(self) -> str:
        """The path of the library concerned, or its name if the loader takes no file."""
        return self.provider.path if self.provider else self.name

    @property
    def absence(self) -> Absence | None:
        """What kind of file is missing, if it is not an ordinary library."""
        for absence in _ABSENCES:
            if self.detail == absence:
                return absence
        return None

    @property
    def denied_path(self) -> str:
        """The path that the job's user may not read, if that is why a library is missing."""
        return self.detail if "denied" in self.passed.values() else ""

    @property
    def string_abi(self) -> StringAbi | None:
        """The std::string that the consumer uses, if its provider uses the other."""
        for abi in _STRING_ABIS:
            if self.detail == abi:
                return abi
        return None

    @property
    def is_for_other_python(self) -> bool:
        """Whether an extension is invalid because its suffix is that of another Python."""
        return self.kind == "invalid" and self.detail.startswith(OTHER_PYTHON_PREFIX)

    @property
    def marks_executable_stack(self) -> bool:
        """Whether a library asks for an executable stack, and does not just lack PT_GNU_STACK."""
        return self.kind == "execstack" and self.detail == "marked"


def obstacle_problem(obstacle: Obstacle, consumer: str, path: str, detail: str = "") -> Problem:
    """Return the problem of `consumer`, which cannot start because of the file at `path`."""
    return Problem(kind="obstacle", consumer=consumer, name=path, detail=detail, obstacle=obstacle)


@dataclass(frozen=True)
class UncleanExit:
    """How a process ended after its import had worked."""

    result: ProcessEnd
    error: str  # the signal, exit status or deadline
    frames: tuple[str, ...] = ()


@dataclass(frozen=True)
class Probe:
    """What happened when a module was really imported."""

    result: ProbeResult
    seconds: float = 0.0
    error: str = ""  # the exception, signal, exit status or deadline
    missing_module: str = ""
    frames: tuple[str, ...] = ()  # "file:line in function", innermost last
    stderr: str = ""
    # The answers to the framework's questions, or "error: ..."
    answers: dict[str, str] = field(default_factory=dict)
    unclean_exit: UncleanExit | None = None


@dataclass(frozen=True)
class EntryPoint:
    """An import, extension or command, and what it loads."""

    name: str  # module, command, or path of an extension below its sys.path entry
    kind: EntryKind
    origin: Origin
    path: str | None = None  # None if it does not exist
    package: str = ""  # top-level Python package
    files: tuple[str, ...] = ()  # the package's own native files that it opens
    # In load order, without those of the interpreter and framework
    libraries: tuple[Library, ...] = ()
    after: tuple[str, ...] = ()  # the imports that are loaded first
    host_provided: tuple[str, ...] = ()
    problems: tuple[Problem, ...] = ()
    observed: bool = False  # `libraries` was seen in a process, not only predicted
    probe: Probe | None = None
    unknown: str = ""  # why it could not be simulated
    near: tuple[str, ...] = ()  # where something of this name is, out of reach
    # The first few builds of this extension for other stacks, of which its package picks one
    variants: tuple[str, ...] = ()
    # Of its files: python (a module, not a plugin), cuda or rocm (device code, or a library of that
    # stack), nccl, mpi, and the package of a framework that it is built against
    traits: tuple[str, ...] = ()
    numpy1: tuple[str, ...] = ()  # files that it loads and that were compiled against NumPy 1
    # Distributions that it requires, imports without condition, and does not find
    lacking: tuple[str, ...] = ()
    # Of `host_provided`, those without which it does not start, each with the file that needs it.
    # None if not recorded
    host_provided_at_start: dict[str, str] | None = None
    need: Need = "optional"
    uses: tuple[Use, ...] = ()  # of its native code, with the libraries that this bundles
    chosen_by: str = ""  # the variable that selects it among its variants
    only_for: str = ""  # the GPU architecture, if other GPUs get another variant
    is_named: bool = False  # of an extension: code that its package's import runs has its name

    @property
    def label(self) -> str:
        """The name that reports show, such as "import torch"."""
        return f"import {self.name}" if self.kind == "import" else self.name


@dataclass(frozen=True)
class SearchPath:
    """The loader's configuration, and what is wrong in its directories."""

    configured: tuple[str, ...] = ()  # the directories of ld.so.conf
    default: tuple[str, ...] = ()
    empty: tuple[str, ...] = ()
    dangling: dict[str, str] = field(default_factory=dict)  # the target of each dangling link
    stale: tuple[str, ...] = ()  # in ld.so.cache, and gone
    uncached: tuple[str, ...] = ()  # in a configured directory, and not in ld.so.cache
    cache_error: str = ""
    # For each preload that the loader ignores, the setting that asks for it
    ignored_preloads: dict[str, str] = field(default_factory=dict)
