"""The first thing that the target's Python runs: it imports `envcheck.core` from text on stdin.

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
        file_name = self._find_file(name)
        if file_name is None:
            return None

        is_package = file_name.endswith("/__init__.py")
        return ModuleSpec(name, self, origin=file_name, is_package=is_package)  # type: ignore[arg-type]

    def get_source(self, name: str) -> str:
        file_name = self._find_file(name)
        if file_name is None:
            raise ImportError(f"no source for {name}", name=name)
        return self._files[file_name]

    def get_data(self, file_name: str) -> bytes:
        """Return a file that is not a module. Such a file travels as Base64."""
        import binascii  # not at the top, because a slimmed Python may lack it

        if file_name not in self._files:
            raise FileNotFoundError(file_name)
        return binascii.a2b_base64(self._files[file_name])

    def create_module(self, spec: ModuleSpec) -> None:
        """Return None, which asks the import system for an ordinary module."""

    def exec_module(self, module: ModuleType) -> None:
        source = self.get_source(module.__name__)
        file_name = str(self._find_file(module.__name__))
        code = compile(source, file_name, "exec", dont_inherit=True)
        exec(code, vars(module))

    def _find_file(self, module_name: str) -> str | None:
        stem = module_name.replace(".", "/")
        for file_name in (f"{stem}/__init__.py", f"{stem}.py"):
            if file_name in self._files:
                return file_name
        return None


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
