"""The first thing that the target's Python runs: it imports `envcheck.core` from sources that come on stdin.

This file travels as text, so it keeps to Python 3.7 and the standard library.
"""

from __future__ import annotations

import gc
import importlib
import json
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType


class Sources:
    """A finder and loader for modules whose text is in memory, by file name."""

    def __init__(self, files: dict[str, str]) -> None:
        self._files = files

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        file = self._file(name)
        if file is None:
            return None
        return ModuleSpec(name, self, origin=file, is_package=file.endswith("/__init__.py"))  # type: ignore[arg-type]

    def get_source(self, name: str) -> str:
        file = self._file(name)
        if file is None:
            raise ImportError(f"no source for {name}", name=name)
        return self._files[file]

    def create_module(self, spec: ModuleSpec) -> None:
        """Asks for an ordinary module."""

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        exec(
            compile(self.get_source(name), str(self._file(name)), "exec", dont_inherit=True),
            vars(module),
        )

    def _file(self, name: str) -> str | None:
        stem = name.replace(".", "/")
        return next(
            (file for file in (f"{stem}/__init__.py", f"{stem}.py") if file in self._files), None
        )


def main() -> None:
    message = json.loads(sys.stdin.buffer.readline())
    sys.meta_path.insert(0, Sources(message["files"]))
    gc.disable()  # compiling leaves no cycles, and looking for them takes a tenth of the start
    agent = importlib.import_module("envcheck.core.agent")
    gc.freeze()
    gc.enable()
    agent.serve(message["mark"], message["request"])


if __name__ == "__main__":
    main()
