"""Verbs and network plugins."""

from __future__ import annotations

from dataclasses import dataclass, field

from envcheck.core.facts.loading import Copy, Problem


@dataclass(frozen=True)
class Attempt:
    """One attempt to open a library with dlopen."""

    name: str = ""
    copy: Copy | None = None  # the file that the name leads to
    problems: tuple[Problem, ...] = ()

    @property
    def loads(self) -> bool:
        return self.copy is not None and not self.problems


@dataclass(frozen=True)
class Provider:
    """The verbs driver for one family of adapters, as one libibverbs finds it."""

    name: str = ""
    listed_by: str = ""  # the configuration file or variable that makes libibverbs open it
    present: str = ""  # the file that holds it and is in the process anyway
    attempts: tuple[Attempt, ...] = ()  # made whether or not it is listed
    registers_with: str = ""  # another libibverbs, which it binds to instead
    files: tuple[str, ...] = ()  # every libNAME-rdmavNN.so on the target

    @property
    def loads(self) -> bool:
        return any(attempt.loads for attempt in self.attempts) and not self.registers_with

    @property
    def works(self) -> bool:
        return bool(self.present) or (bool(self.listed_by) and self.loads)


@dataclass(frozen=True)
class Verbs:
    """A libibverbs that a process loads, and its providers."""

    name: str = ""  # what it was opened as
    copy: Copy | None = None
    genuine: bool = True  # False for another library under this name
    abi: str = ""  # the NN of -rdmavNN.so, if it can be told
    config: str = ""  # the directory of its .driver files
    providers: dict[str, Provider] = field(default_factory=dict)


@dataclass(frozen=True)
class Libfabric:
    """A libfabric that a network plugin loads."""

    path: str = ""
    providers: tuple[str, ...] | None = None  # of efa and cxi; None if that cannot be told


@dataclass(frozen=True)
class Plugin:
    """A network plugin of NCCL: one entry of NCCL_NET_PLUGIN, or the default."""

    attempts: tuple[Attempt, ...] = ()
    offers: tuple[int, ...] = ()  # each N of ncclNetPlugin_vN
    links_verbs: bool = False  # itself, and not through libfabric
    verbs: Verbs | None = None
    libfabric: Libfabric | None = None
    own_switch: bool = False  # it reads NCCL_IBEXT_DISABLE, and not NCCL_IB_DISABLE


@dataclass(frozen=True)
class Setting:
    """The value of one of NCCL's settings, and where it is set."""

    value: str = ""
    file: str = ""  # empty for the environment


@dataclass(frozen=True)
class Network:
    """What one NCCL or RCCL finds in its process when it looks for a network."""

    title: str = "NCCL"
    library: str = ""  # empty if there is none, and the default search stands in
    version: str = ""
    entry: str = ""  # the label of the entry point that loads it
    settings: dict[str, Setting] = field(default_factory=dict)  # those that this release reads
    attempts: tuple[Attempt, ...] = ()  # to open libibverbs
    verbs: Verbs | None = None
    # Other copies in the search. One that NCCL's next name leads to has that name, and the rest
    # their paths.
    hidden: tuple[Verbs, ...] = ()
    plugins: tuple[Plugin, ...] = ()
    accepts: tuple[int, ...] = ()  # each N of ncclNetPlugin_vN, if that can be told
    unknown: str = ""  # why it could not be simulated
    is_linked_in: bool = False  # `library` is another library or a program, with NCCL inside


@dataclass(frozen=True)
class Consumer:
    """A library that needs a symbol version which its verbs library lacks.

    No entry point loads it.
    """

    path: str = ""
    problems: tuple[Problem, ...] = ()
    # An RDMA module of MPI, UCX or libfabric, which the job uses, on its search path
    transport: bool = False


@dataclass(frozen=True)
class Rdma:
    """The verbs libraries and the network plugins that NCCL and RCCL would use."""

    networks: tuple[Network, ...] = ()
    consumers: tuple[Consumer, ...] = ()
    plugin_files: tuple[str, ...] = ()  # every network plugin on the target
