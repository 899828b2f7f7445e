"""The `__main__.py` of a bundle.

Beside it are `envcheck/core`, `pynvml.py`, `matrix.json` and the transport's `boot.py`.
"""

from __future__ import annotations

import gc
import importlib
import json
import sys
from typing import Any, Dict


class BundleFiles(Dict[str, str]):
    """The bundle's files, each read when it is first looked for.

    zipimport would compile a module just to find it, and then again to load it.
    """

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __contains__(self, name: Any) -> bool:
        if self.get(name):
            return True

        try:
            self[name] = self._loader.get_data(name).decode()
        except OSError:
            return False
        return True


def main(words: list[str], loader: Any) -> int:
    gc.disable()  # the process is too short-lived for cycles to add up

    boot = importlib.import_module("boot")
    sys.meta_path.insert(0, boot.Sources(BundleFiles(loader)))

    from envcheck.core.health import command
    from envcheck.core.health.records import Expected

    def read_matrix_file() -> Any:
        return json.loads(loader.get_data("matrix.json"))

    def load_matrix(names: tuple[str, ...]) -> Expected:
        if names:
            raise command.InvalidUsage(
                "A bundle has a built-in matrix. Pass --matrix to `envcheck bundle` instead."
            )
        return Expected(**read_matrix_file()["matrix"])

    if words == ["--version"]:
        print("envcheck", read_matrix_file()["envcheck"])
        return 0
    if words and words[0] == "health":
        return command.main(words[1:], load_matrix)
    if words and words[0] in ("--help", "-h"):
        return command.main(words, load_matrix)

    usage = f"A bundle has only one command. Usage: {sys.argv[0]} {command.USAGE}"
    return command.print_verdict(usage, healthy=False)


if __name__ == "__main__":
    status = main(sys.argv[1:], globals()["__loader__"])
    gc.freeze()  # Python would look for cycles once more as it exits
    sys.exit(status)
