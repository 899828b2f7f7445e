"""A bundle's `__main__.py`. Beside it are `envcheck/core`, `pynvml.py`, `matrix.json` and the transport's `boot.py`."""

from __future__ import annotations

import importlib
import json
import sys
from typing import Any, Dict


class BundleFiles(Dict[str, str]):
    """The bundle's files, read when asked for. zipimport would compile a module just to find it, then again."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __contains__(self, name: Any) -> bool:
        try:
            self[name] = self.get(name) or self._loader.get_data(name).decode()
        except OSError:
            return False
        return True


def main(words: list[str], loader: Any) -> int:
    sys.meta_path.insert(0, importlib.import_module("boot").Sources(BundleFiles(loader)))
    from envcheck.core.health import command
    from envcheck.core.health.records import Expected

    def load(names: tuple[str, ...]) -> Expected:
        if names:
            raise command.Refused(
                "A bundle has its matrix inside. Give --matrix to `envcheck bundle` instead."
            )
        return Expected(**json.loads(loader.get_data("matrix.json"))["matrix"])

    if words == ["--version"]:
        print("envcheck", json.loads(loader.get_data("matrix.json"))["envcheck"])
        return 0
    if words[:1] not in (["health"], ["--help"], ["-h"]):
        return command.say(False, f"A bundle has one command. Usage: {sys.argv[0]} {command.USAGE}")
    return command.main(words[words[0] == "health" :], load)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:], globals()["__loader__"]))
