"""Every installation of each component, and which of them load."""

from __future__ import annotations

import posixpath
from dataclasses import replace
from typing import Iterator

from envcheck.core.components.spec import ComponentSpec
from envcheck.core.components.table import COMPONENTS
from envcheck.core.context import TargetContext
from envcheck.core.facts.components import Component, Installation
from envcheck.core.facts.python import Python
from envcheck.core.filesystem import Unreadable
from envcheck.core.formats.elf import ElfError
from envcheck.core.formats.metadata import settings
from envcheck.core.formats.sonames import is_private, stem
from envcheck.core.loader.binaries import Binary
from envcheck.core.subjects.components.programs import find_program
from envcheck.core.subjects.context import CollectorContext

OS_RELEASE = ("/etc/os-release", "/usr/lib/os-release")


def read_os(context: TargetContext) -> tuple[str, dict[str, str]]:
    """The file that names the OS, and its fields."""
    for path in OS_RELEASE:
        with context.looking("os"):
            text = context.tree.text(path)
            if text is not None:
                return path, settings(text)
    return "", {}


class Components:
    def __init__(self, collector: CollectorContext) -> None:
        self._collector = collector
        self._context = collector.context
        self._inventory = collector.inventory
        self._versions = collector.versions
        self._process = collector.default.process
        self._entries = collector.entries
        self._of_subjects = collector.installations
        self._loaded_by: dict[str, list[str]] = {}
        for entry in collector.entries:
            for library in entry.libraries if entry.kind != "installed" else ():
                self._loaded_by.setdefault(library.copy.path, []).append(entry.label)

    def all(self, python: Python | None, python_evidence: str) -> dict[str, Component]:
        found = {}
        added = (component.spec() for component in self._context.plan.components)
        specs = {spec.name: spec for spec in (*COMPONENTS, *added)}.values()
        for spec in specs:
            if spec.source == "library":
                found[spec.name] = Component(
                    self._libraries(spec, spec.names), self._libraries(spec, spec.parts)
                )
            elif spec.source == "os":
                found[spec.name] = Component(tuple(self._os(spec)))
            elif spec.source == "program":
                found[spec.name] = Component()
                with self._context.looking("programs", spec.name):
                    found[spec.name] = Component(tuple(find_program(self._collector, spec)))
            elif spec.source == "subject":
                found[spec.name] = Component(tuple(self._of_subjects.get(spec.name, ())))
            elif python is None:
                found[spec.name] = Component()
            elif spec.source == "python":
                found[spec.name] = Component(
                    (Installation(python.path, python.version, (python_evidence,), default=True),)
                )
            else:
                found[spec.name] = Component(tuple(self._distributions(spec, python)))
        topics = {
            "library": ("libraries",),
            "os": ("os",),
            "program": ("programs",),
            "python": ("python",),
            "distribution": ("python", "distributions"),
        }
        for spec in specs:
            unseen = tuple(
                f"{gap.subject}: {gap.reason}"
                for gap in self._context.gaps
                if gap.topic in topics.get(spec.source, spec.names)
            )
            unseen += tuple(self._unread(spec.names)) if spec.source == "library" else ()
            found[spec.name] = replace(found[spec.name], unseen=unseen)
        return found

    def _unread(self, stems: tuple[str, ...]) -> Iterator[str]:
        """Files of a library's name that may not be read or are cut short: neither an installation, nor none."""
        for path in (path for name in stems for path in self._inventory.of_stem(name)):
            try:
                if self._context.tree.is_file(path):
                    self._context.binaries.load(path)
            except Unreadable as error:
                yield f"{path}: {error.reason}"
            except ElfError as error:
                yield from [f"{path}: {error}"] if "cut short" in str(error) else []

    def _libraries(self, spec: ComponentSpec, stems: tuple[str, ...]) -> tuple[Installation, ...]:
        paths = [path for name in stems for path in self._inventory.of_stem(name)]
        paths += [path for path in self._loaded_by if stem(path) in stems]
        binaries = [
            b
            for b in map(self._context.binaries.get, paths)
            if b and b.machine == self._process.search.machine
        ]
        # Wheels store links as full copies, so one soname in one folder is one installation.
        chosen: dict[tuple[str, str | None], Binary] = {}
        for binary in sorted(
            dict.fromkeys(binaries),
            key=lambda b: (b.path not in self._loaded_by, not self._is_default(b)),
        ):
            if "/stubs/" not in binary.path or binary.path in self._loaded_by:
                chosen.setdefault((posixpath.dirname(binary.path), binary.soname), binary)
        shared_loads = any(
            binary.path in self._loaded_by and not is_private(binary.path)
            for binary in chosen.values()
        )
        return tuple(
            Installation(
                binary.path,
                *self._versions.read(spec, binary),
                soname=binary.soname,
                loaded_by=()
                if shared_loads and is_private(binary.path)
                else tuple(dict.fromkeys(self._loaded_by.get(binary.path, ()))),
                default=self._is_default(binary),
                built_for=self._versions.cuda_major(spec, binary.path),
            )
            for binary in chosen.values()
        )

    def _is_default(self, binary: Binary) -> bool:
        return self._process.would_take(binary.soname) is binary

    def _os(self, spec: ComponentSpec) -> Iterator[Installation]:
        path, fields = read_os(self._context)
        if path and (not spec.names or fields.get("ID") in spec.names):
            yield Installation(path, fields.get("VERSION_ID"), ("os-release",), default=True)

    def _distributions(self, spec: ComponentSpec, python: Python) -> Iterator[Installation]:
        named = [d for name in spec.names for d in python.distributions if d.name == name]
        winner = next((distribution for distribution in named if distribution.active), None)
        for distribution in named:
            users = [
                e.label
                for e in self._entries
                if e.kind == "import" and e.path and e.package == spec.name
            ]
            evidence = (f"{distribution.installer} package {distribution.name}",)
            wins = distribution is winner
            yield Installation(
                distribution.location,
                distribution.version,
                evidence,
                "",
                tuple(users) if wins else (),
                wins,
            )
