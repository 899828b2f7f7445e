"""Files that exist only in memory, and that other processes can load as libraries."""

from __future__ import annotations

import contextlib
import os
from typing import Iterator

# The number of the system call on each CPU, from the kernel's unistd.h
MEMFD_CREATE_NUMBERS = {"x86_64": 319, "aarch64": 279}
_MFD_CLOEXEC = 1


@contextlib.contextmanager
def open_memory_file(name: str, content: bytes) -> Iterator[str]:
    """Yield the path at which this user's processes find `content`.

    Raise OSError, with a clause that says why, if they would not be able to load it.
    """
    directory = _find_descriptor_directory()

    try:
        descriptor = _create_memfd(name)
    except ImportError:
        raise OSError("this Python has neither os.memfd_create nor ctypes") from None
    except OSError as error:
        raise OSError(f"memfd_create is refused here ({error.strerror})") from None

    with os.fdopen(descriptor, "wb") as file:
        file.write(content)
        file.flush()

        path = f"{directory}/{descriptor}"
        _check_loadable(path)
        yield path


def _find_descriptor_directory() -> str:
    # Not os.getpid(): /proc may belong to another PID namespace, which has other numbers.
    try:
        directory = f"/proc/{os.readlink('/proc/self')}/fd"
        owner = os.stat(directory).st_uid
    except OSError:
        raise OSError("/proc is not mounted") from None

    # The kernel gives the directory to root if the process is not dumpable; see proc(5).
    if owner != os.geteuid():
        raise OSError("the collector's children may not read its files in /proc")
    return directory


def _create_memfd(name: str) -> int:
    if hasattr(os, "memfd_create"):
        return os.memfd_create(name, _MFD_CLOEXEC)

    # Python 3.7 lacks the function, and so does a Python that was built for glibc before 2.27.
    import ctypes

    libc = ctypes.CDLL(None, use_errno=True)
    number = ctypes.c_long(MEMFD_CREATE_NUMBERS[os.uname().machine])
    descriptor = int(libc.syscall(number, name.encode(), ctypes.c_long(_MFD_CLOEXEC)))
    if descriptor < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return descriptor


def _check_loadable(path: str) -> None:
    """Open and map the file as the loader will, which a security policy may forbid."""
    try:
        import mmap
    except ImportError:  # a slimmed Python; only the check is lost
        return

    try:
        with open(path, "rb") as file:
            protection = mmap.PROT_READ | mmap.PROT_EXEC
            mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE, protection).close()
    except OSError as error:
        raise OSError(f"code in memory may not be loaded here ({error.strerror})") from None
