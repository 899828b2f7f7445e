"""How findings speak of a module of the standard library that a Python lacks."""

import sys

STDLIB_FIX = (
    "It belongs to the standard library. If the distribution ships it apart, as Debian's "
    "python3-tk and python3-distutils, install that. If this release of Python has dropped "
    "it, use an older one or a backport."
)

# Those that Python 3.12 and 3.13 dropped (PEP 594 and PEP 632)
_DROPPED_MODULES = """aifc asynchat asyncore audioop cgi cgitb chunk crypt distutils imghdr imp
    lib2to3 mailcap nis nntplib ossaudiodev pipes smtpd sndhdr spwd sunau telnetlib uu xdrlib"""
_MODULES = sys.stdlib_module_names.union(_DROPPED_MODULES.split())


def is_of_stdlib(module: str) -> bool:
    return module.partition(".")[0] in _MODULES
