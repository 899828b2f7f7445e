"""Entry points, and what they load."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum

MISFIT = "it is built for Python"  # how the detail starts, of an extension that is invalid for that reason


@dataclass(frozen=True)
class Copy:
    """One file that answers to a library's name, and how the loader gets to it."""

    path: str  # without links
    # rpath, runpath, ld_library_path, cache, default, preload, path (opened by full path), package (its
    # Python package loads it first), observed (seen in the process), or elsewhere (on no search path)
    via: str
    folder: str = ""  # the element of the search path, as written
    owner: str = ""  # the file whose RPATH or RUNPATH it is, or the setting that preloads it
    entry: int = 0  # position in LD_LIBRARY_PATH, from 1


@dataclass(frozen=True)
class Library:
    """A library in a process."""

    name: str
    copy: Copy
    needed_by: str = ""
    hidden: tuple[Copy, ...] = ()  # other files that the same search would have found later
    late: bool = False  # opened at first use, not by the import


class Obstacle(str, Enum):
    """Why a file cannot be run or imported, whatever libraries there are. A comment gives the problem's `detail`."""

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
    NO_DRIVER = "no-driver"  # the driver's library. Only rules make this one, as it depends on the matrix


@dataclass(frozen=True)
class Problem:
    """Why a load stops."""

    kind: str  # missing, empty, invalid, unreadable, version, symbol, execstack or obstacle
    consumer: str  # the file that needs something
    name: str  # the library concerned; empty for symbols that cannot be traced to one
    provider: Copy | None = None  # the copy that the loader takes
    lacks: tuple[str, ...] = ()  # symbols or symbol versions, the first few
    lacks_count: int = 0
    lazy: bool = False  # the import or start goes through, and the first use fails
    better: tuple[Copy, ...] = ()  # copies that would do, and lose or are out of reach
    others: tuple[str, ...] = ()  # files of the same library under another soname
    searched: tuple[str, ...] = ()
    # What the search passed over, by path: dangling, denied, foreign (another CPU), stale (a cache entry for
    # no file) or uncached (in a folder of ld.so.conf, and not in the cache)
    passed: dict[str, str] = field(default_factory=dict)
    # missing: installed, unbuilt, interpreter (of a script), or the path that is denied.
    # invalid and unreadable: the reason. version: the newest that the provider has. symbol: "old-abi" or
    # "new-abi", if the consumer uses that std::string and its provider the other
    detail: str = ""
    obstacle: Obstacle | None = None  # of that kind, whose `name` is the file at fault

    @property
    def path(self) -> str:
        """Of the library concerned; its name, if the loader takes no file."""
        return self.provider.path if self.provider else self.name


def obstructed(obstacle: Obstacle, consumer: str, path: str, detail: str = "") -> Problem:
    """Return the problem of `consumer`, which cannot start because of the file at `path`."""
    return Problem(kind="obstacle", consumer=consumer, name=path, detail=detail, obstacle=obstacle)


@dataclass(frozen=True)
class UncleanExit:
    """How a process ended after its import had worked."""

    result: str  # crash, exit (with a status other than 0) or hang
    error: str  # the signal, exit status or deadline
    frames: tuple[str, ...] = ()


@dataclass(frozen=True)
class Probe:
    """What happened when a module was really imported."""

    # ok, exception, crash, exit, hang, slow (it ran out of time, and had not stalled), driver (it stopped for want
    # of a GPU) or error (it could not be started)
    result: str
    seconds: float = 0.0
    error: str = ""  # the exception, signal, exit status or deadline
    missing_module: str = ""
    frames: tuple[str, ...] = ()  # "file:line in function", innermost last
    stderr: str = ""
    answers: dict[str, str] = field(default_factory=dict)  # to the framework's questions, or "error: ..."
    unclean_exit: UncleanExit | None = None


@dataclass(frozen=True)
class EntryPoint:
    """An import, extension or command, and what it loads."""

    name: str  # module, command, or path of an extension below its sys.path entry
    kind: str  # interpreter, import, extension, command, or installed (libraries that nothing loads yet)
    origin: str  # core, discovered, or declared (looked at only because the plan names it)
    path: str | None = None  # None if it does not exist
    package: str = ""  # top-level Python package
    files: tuple[str, ...] = ()  # the package's own native files that it opens
    libraries: tuple[Library, ...] = ()  # in load order, without those of the interpreter and framework
    after: tuple[str, ...] = ()  # the imports that are loaded first
    host_provided: tuple[str, ...] = ()
    problems: tuple[Problem, ...] = ()
    observed: bool = False  # `libraries` was seen in a process, not only predicted
    probe: Probe | None = None
    unknown: str = ""  # why it could not be replayed
    near: tuple[str, ...] = ()  # where something of this name is, out of reach
    variants: tuple[str, ...] = ()  # builds of this extension for other stacks, of which its package picks one
    # Of its files: python (a module, not a plugin), cuda or rocm (device code, or a library of that stack),
    # nccl, mpi and torch
    traits: tuple[str, ...] = ()
    numpy1: tuple[str, ...] = ()  # files that it loads and that were compiled against NumPy 1
    lacking: tuple[str, ...] = ()  # distributions that it requires, imports without condition, and does not find
    # Of `host_provided`, those without which it does not start, each with the file that needs it. None if not recorded
    host_provided_at_start: dict[str, str] | None = None

    @property
    def label(self) -> str:
        return f"import {self.name}" if self.kind == "import" else self.name


@dataclass(frozen=True)
class SearchPath:
    """The loader's configuration, and what is amiss in its folders."""

    configured: tuple[str, ...] = ()  # by ld.so.conf
    default: tuple[str, ...] = ()
    empty: tuple[str, ...] = ()
    dangling: dict[str, str] = field(default_factory=dict)  # link: target
    stale: tuple[str, ...] = ()  # in ld.so.cache, and gone
    uncached: tuple[str, ...] = ()  # in a configured folder, and not in ld.so.cache
    cache_error: str = ""
    ignored_preloads: dict[str, str] = field(default_factory=dict)  # name: the setting that asks for it
