"""Asks the MPI library in its argument for its name and version.

The standard allows that before MPI_Init, which is never called.
"""

import ctypes
import os
import sys

MAX_VERSION_BYTES = 8192  # MPI_MAX_LIBRARY_VERSION_STRING of MPICH, which has the largest


def main() -> None:
    library = ctypes.CDLL(sys.argv[1], os.RTLD_LAZY)
    text = ctypes.create_string_buffer(2 * MAX_VERSION_BYTES)
    length = ctypes.c_int()

    if library.MPI_Get_library_version(text, ctypes.byref(length)) == 0:
        os.write(int(os.environ["ENVCHECK_ANSWER_FD"]), text.value)
    os._exit(0)


if __name__ == "__main__":
    main()
