"""Finds the libraries with GPU code that a program or the application opens by itself."""

from __future__ import annotations

import posixpath
import re
from typing import Iterable

from envcheck.core.context import TargetContext
from envcheck.core.facts.loading import EntryPoint
from envcheck.core.formats.sonames import stem
from envcheck.core.frameworks.ecosystem import NON_EXTENSION_DIRECTORIES
from envcheck.core.kinds import GPU_STACKS
from envcheck.core.loader.binaries import Binary
from envcheck.core.loader.inventory import Inventory
from envcheck.core.loader.stack_code import StackCode, classify_library
from envcheck.core.reach.sources import search_sources


class Plugins:
    def __init__(self, context: TargetContext, inventory: Inventory, stack_code: StackCode) -> None:
        self._context = context
        self._inventory = inventory
        self._stack_code = stack_code

    def select(self, paths: Iterable[str]) -> list[Binary]:
        """Return the libraries that have code for a GPU, outside Python's and the vendors'."""
        skipped = {"site-packages", *NON_EXTENSION_DIRECTORIES}
        return self._select_with_gpu_code(
            path for path in paths if skipped.isdisjoint(path.split("/")[:-1])
        )

    def find_in_plugin_directories(self, entry: EntryPoint) -> list[Binary]:
        """Return those such as plugins/libNameCUDA.so, beside a library libName.so that loads."""
        paths = []
        for library in entry.libraries:
            name = stem(library.copy.path)
            directory = f"{posixpath.dirname(library.copy.path)}/plugins"
            for path in self._inventory.find_under(directory):
                if name and stem(path).startswith(name):
                    paths.append(path)

        return self._select_with_gpu_code(paths)

    def _select_with_gpu_code(self, paths: Iterable[str]) -> list[Binary]:
        plugins = []
        for path in paths:
            if not stem(path) or classify_library(posixpath.basename(path)):
                continue

            binary = self._context.binaries.get(path)
            if binary and not self._stack_code.find_linked(binary).isdisjoint(GPU_STACKS):
                plugins.append(binary)

        return list(dict.fromkeys(plugins))

    def find_backends(self, command: EntryPoint) -> list[Binary]:
        """Return those that are named after a library of a program, as libggml-cuda after libggml.

        They lie beside that library, or beside the program.
        """
        program = self._context.tree.realpath(command.path or "/") or "/"
        loaded = [library.copy.path for library in command.libraries]

        paths = []
        for path in loaded:
            directories = {posixpath.dirname(path), posixpath.dirname(program)}
            for suffix in ("cuda", "hip", "rocm"):
                for separator in "-_":
                    candidates = self._inventory.find_by_stem(stem(path) + separator + suffix)
                    paths += [item for item in candidates if posixpath.dirname(item) in directories]

        return self.select(paths)

    def find_in_application(self) -> list[Binary]:
        """Return those below the application's sources whose names its code has."""
        sources = self._context.job.sources
        directories = {posixpath.dirname(path) for path in sources} - {"/"}

        paths: set[str] = set()
        for directory in directories:
            if posixpath.dirname(directory) not in directories:
                paths.update(self._inventory.find_under(directory))

        outside_venvs = [path for path in sorted(paths) if "/site-packages/" not in path]
        plugins = self.select(outside_venvs)

        patterns = {plugin.name: re.escape(plugin.name) for plugin in plugins}
        named = search_sources(self._context, sources, patterns)
        return [plugin for plugin in plugins if plugin.name in named]
