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
    parts: tuple[str, ...] = ()  # libraries that must be of the same release
    opens_parts: bool = False  # it opens them itself, at first use

    # Where the version is read
    call: VersionCall | None = None
    code: VersionCode | None = None
    embedded: bytes = b""  # a pattern in its constant data; group 1 is the version
    constants: tuple[str, ...] = ()  # exported integers with a byte each for major, minor and patch
    symbol_version: str = ""  # the newest symbol version with this prefix
    release_in_name: bool = True  # libx.so.1.2.3 is release 1.2.3, and libx.so.1 is of major 1
    headers: tuple[str, ...] = ()
    macros: tuple[str, ...] = ()  # one that holds the code, or one for each part
    packages: str = ""  # a pattern for the pip, conda and Debian packages whose version is its own

    always_shown: bool = False  # the table of the stack says so even if it is absent
    named: bool = False  # it has a name, such as "gnu", where others have a version
