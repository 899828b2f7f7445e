"""The names under which a library such as cuDNN opens its own parts, at first use."""

from __future__ import annotations

import posixpath
import re
from typing import Callable, NamedTuple

from envcheck.core.components.spec import ComponentSpec
from envcheck.core.filesystem import FileSystem
from envcheck.core.formats.sonames import is_private, library_name
from envcheck.core.loader.process import MappedFile

_IN_WHEEL = re.compile("/(site|dist)-packages/")


class PartOpener(NamedTuple):
    """A library that opens parts, in one process."""

    tree: FileSystem
    spec: ComponentSpec
    main: MappedFile
    can_find: Callable[[str], bool]  # whether its own search has a file of a name

    def choose_name(self, part: str) -> str | None:
        """Return the name or path by which a part is opened, or None if it is done without.

        A name that the search does not find is that of an essential part, whose load is to fail.
        """
        if self.spec.opens_parts == "by-release":
            return self._choose_by_release(part)
        if self.spec.opens_parts == "by-stated-name":
            return self._choose_stated_name(part)
        return self._choose_by_interface(part)

    def _choose_by_release(self, part: str) -> str | None:
        name = library_name(self.main.binary.path)
        release = name.suffix if name else ""
        exact_name = f"{part}.so.{release}"
        soname = f"{part}.so.{release.partition('.')[0]}"

        for candidate in (exact_name, soname):
            if self.can_find(candidate):
                return candidate

        is_essential = part in self.spec.essential_parts
        if is_essential and self.main.binary.search(re.escape(part).encode() + rb"\.so"):
            return soname
        return None

    def _choose_stated_name(self, part: str) -> str | None:
        match = self.main.binary.search(re.escape(part).encode() + rb"\.so(\.\d+)+")
        if match is None:
            return None

        name = match.group().decode()
        if self.can_find(name):
            return name

        # NVRTC 13.0 has no RUNPATH, so Python code opens the builtins first, by their path.
        beside = f"{posixpath.dirname(self.main.binary.path)}/{name}"
        if self._is_handled_by_python() and self.tree.is_file(beside):
            return beside

        # auditwheel bundles what is linked, used or not, and never what that opens by name.
        if is_private(self.main.binary.path):
            return None
        return name

    def _is_handled_by_python(self) -> bool:
        copy = self.main.library.copy
        return copy.via in ("package", "observed") or _IN_WHEEL.search(copy.path) is not None

    def _choose_by_interface(self, part: str) -> str | None:
        # The interface's version is in machine code, but the plugin that it came with has it too.
        for path in self.tree.glob(posixpath.dirname(self.main.binary.path), f"{part}.so.*"):
            name = posixpath.basename(path)
            if re.search(r"\.so\.\d+$", name) and self.can_find(name):
                return name
        return None
