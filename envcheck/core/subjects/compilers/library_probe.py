"""Compiles a kernel with NVRTC or hiprtc, whose interfaces differ only in their prefix.

This script runs in a child, and imports nothing of envcheck. Its argument is a JSON object with
`library`, `prefix`, `source` and `options`. It answers with `result` and `log`.
"""

from __future__ import annotations

import contextlib
import glob
import json
import os
import sys
from typing import Any


def compile_kernel(request: dict[str, Any]) -> tuple[str, str]:
    """Return built, refused or unable, and the compiler's log."""
    import ctypes  # some interpreters are built without it

    # NVRTC 13.0 has no RUNPATH, so its users open the builtins first, by their path.
    directory = glob.escape(os.path.dirname(request["library"]))
    for path in glob.glob(f"{directory}/lib{request['prefix']}-builtins.so.*"):
        with contextlib.suppress(OSError):
            ctypes.CDLL(path)

    library = ctypes.CDLL(request["library"])

    def call(name: str, *arguments: object) -> int:
        return int(getattr(library, request["prefix"] + name)(*arguments))

    program = ctypes.c_void_p()
    source = request["source"].encode()
    call("CreateProgram", ctypes.byref(program), source, b"probe.cu", 0, None, None)
    if not program:
        return "unable", "the library made no program"

    options = [os.fsencode(option) for option in request["options"]]
    option_array = (ctypes.c_char_p * len(options))(*options)
    status = call("CompileProgram", program, len(options), option_array)
    if status == 0:
        return "built", ""

    size = ctypes.c_size_t()
    call("GetProgramLogSize", program, ctypes.byref(size))
    log = ctypes.create_string_buffer(size.value + 1)
    call("GetProgramLog", program, log)
    return "refused", log.value.decode("utf-8", "replace").strip() or f"error {status}"


def main() -> None:
    try:
        result, log = compile_kernel(json.loads(sys.argv[1]))
    except (ImportError, OSError, AttributeError) as error:
        result, log = "unable", str(error)

    with open(int(os.environ["ENVCHECK_ANSWER_FD"]), "w", encoding="ascii") as answer:
        answer.write(json.dumps({"result": result, "log": log}) + "\n")

    os._exit(0)  # the libraries' exit handlers have no bearing on the answer


if __name__ == "__main__":
    main()
