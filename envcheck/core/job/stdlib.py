"""Tells the modules of the standard library from others, and what they load."""

from __future__ import annotations

import re

from envcheck.core.context import TargetContext
from envcheck.core.filesystem import is_within
from envcheck.core.python.importer import Importer
from envcheck.core.python.interpreter import Interpreter
from envcheck.core.python.modules import Module

# CPython's modules in C, any of which a build may have in the interpreter itself. So may those
# whose names start with an underscore.
_MAY_BE_BUILT_IN = re.compile(
    r"array|atexit|audioop|binascii|builtins|cmath|errno|faulthandler|fcntl|gc|grp|itertools"
    r"|marshal|math|mmap|nis|ossaudiodev|parser|posix|pwd|pyexpat|readline|resource|select|spwd"
    r"|sys|syslog|termios|time|unicodedata|xxsubtype|zipimport|zlib|__main__"
)
# The libraries that an interpreter has loaded anyway
_BASIC_LIBRARY = re.compile(r"(ld-|libc\.|lib(m|dl|rt|util|pthread|python[\d.t]*|gcc_s)\.so).*")


def is_in_stdlib(python: Interpreter, module: Module) -> bool:
    if "/site-packages/" in module.path or "/dist-packages/" in module.path:
        return False
    return "/lib-dynload/" in module.path or is_within(module.path, python.stdlib or "/.")


def may_be_built_in(python: Interpreter, name: str) -> bool:
    """Return whether a module that is in no directory may be a part of the interpreter."""
    if _MAY_BE_BUILT_IN.fullmatch(name):
        return True

    if not name.startswith("_") or not name.isascii():
        return False

    pattern = re.escape(name).encode() + b"\0"
    return any(binary.search(pattern) for binary in python.core)


def needs_system_library(context: TargetContext, importer: Importer, name: str) -> bool:
    """Return whether a module always loads an extension with a library such as libsqlite3."""
    for path in importer.follow_static_imports(name).extensions:
        binary = context.binaries.get(path)
        if binary and not all(map(_BASIC_LIBRARY.fullmatch, binary.elf.needed)):
            return True

    return False
