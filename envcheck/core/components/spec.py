"""The form of a row in the table of components.

A library's version comes from the first of these that answers: a call in a live process, its own
bytes, its file name, its header, the package that installed it, its soname. Later ones only add
precision.
"""

from __future__ import annotations

from typing import NamedTuple

from envcheck.core.compat import Literal

# Where a component is found. A "distribution" is a Python one, and a "subject" is reported by its
# own collector.
Source = Literal["library", "distribution", "program", "os", "python", "subject"]

# How a function gives the version
CallStyle = Literal[
    "returns",  # it returns the version code
    "fills",  # it writes the version code to an int
    "property",  # it is asked in turn for the major, the minor and the patch
    "text",  # it gives a string
]

# How a library names the parts that it opens itself, at first use
PartNaming = Literal[
    "by-release",  # with its own exact release, or else with its major
    "by-stated-name",  # with a name that stands whole in its constant data
    "by-interface",  # with the version of a plugin interface, which several releases share
]


class VersionCode(NamedTuple):
    """How a library packs its version into one integer."""

    # Each scheme is the lowest code that uses it, then what each part is multiplied by. The first
    # that fits is used.
    schemes: tuple[tuple[int, ...], ...]

    def version(self, code: int) -> str | None:
        """Return the version that a code stands for, or None if no scheme fits."""
        for lowest_code, *weights in self.schemes:
            if code >= lowest_code:
                return _unpack_version(code, weights)
        return None


def _unpack_version(code: int, weights: list[int]) -> str:
    parts = []
    for weight in weights:
        part, code = divmod(code, weight)
        parts.append(str(part))
    return ".".join(parts)


class VersionCall(NamedTuple):
    """A function that tells the version without a GPU."""

    function: str
    style: CallStyle


class ComponentSpec(NamedTuple):
    """A component: where it is found, and how its version is read."""

    name: str
    title: str
    source: Source = "library"
    aliases: tuple[str, ...] = ()
    # What these are depends on the source:
    #   library       its file name up to ".so"
    #   distribution  its names, best first
    #   os            the ID in os-release
    #   subject       the topics of the gaps that could hide it
    names: tuple[str, ...] = ()

    # Where build tools look for a program besides PATH. Each is a prefix, with the program in bin/.
    prefix_variables: tuple[str, ...] = ()  # these come before PATH
    default_prefixes: tuple[str, ...] = ()  # these come after it
    wheel_prefixes: tuple[str, ...] = ()  # patterns below site-packages, where only Python looks

    # The libraries that come with it
    parts: tuple[str, ...] = ()  # they must be of the same release
    opens_parts: PartNaming | None = None
    essential_parts: tuple[str, ...] = ()  # those that it opens and cannot work without
    release_digits: int = 3  # how many numbers of their versions must agree

    # Where the version is read
    call: VersionCall | None = None
    code: VersionCode | None = None
    embedded: bytes = b""  # a pattern in its constant data; group 1 is the version
    constants: tuple[str, ...] = ()  # exported integers with a byte each for major, minor and patch
    symbol_name: bytes = b""  # a pattern in the names of its symbols; each group is one number
    symbol_version: str = ""  # the newest symbol version with this prefix
    release_in_name: bool = True  # libx.so.1.2.3 is release 1.2.3, and libx.so.1 is of major 1
    headers: tuple[str, ...] = ()
    macros: tuple[str, ...] = ()  # one that holds the code, or one for each part
    packages: str = ""  # a pattern for the pip, conda and Debian packages whose version is its own

    always_shown: bool = False  # the table of the stack says so even if it is absent
    named: bool = False  # it has a name, such as "gnu", where others have a version

    @property
    def parts_are_plugins(self) -> bool:
        """Whether its parts have an interface with a version of its own, apart from the release."""
        return self.opens_parts == "by-interface"
