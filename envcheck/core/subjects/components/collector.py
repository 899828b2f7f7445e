"""Every installation of each component, and which of them load."""

from __future__ import annotations

import posixpath
from dataclasses import replace

from envcheck.core.components.spec import ComponentSpec
from envcheck.core.components.table import COMPONENTS
from envcheck.core.context import TargetContext
from envcheck.core.facts.components import Component, Installation
from envcheck.core.facts.python import Python
from envcheck.core.filesystem import Unreadable
from envcheck.core.formats.constants import parse_settings
from envcheck.core.formats.elf import ElfError, TruncatedElf
from envcheck.core.formats.sonames import is_private, stem
from envcheck.core.loader.binaries import Binary
from envcheck.core.subjects.components.programs import find_programs
from envcheck.core.subjects.context import CollectorContext

OS_RELEASE = ("/etc/os-release", "/usr/lib/os-release")

# The topics of the gaps that may hide an installation, by the component's source. A component
# whose source is "subject" has its topics in `names`.
_GAP_TOPICS = {
    "library": ("libraries",),
    "os": ("os",),
    "program": ("programs",),
    "python": ("python",),
    "distribution": ("python", "distributions"),
}


def read_os_release(context: TargetContext) -> tuple[str, dict[str, str]]:
    """Return the file that names the OS, and its fields."""
    for path in OS_RELEASE:
        with context.gap_on_error("os"):
            text = context.tree.text(path)
            if text is not None:
                return path, parse_settings(text)

    return "", {}


class ComponentFinder:
    """Finds the installations of the built-in components, and of those that the matrix adds."""

    def __init__(self, collector: CollectorContext) -> None:
        self._collector = collector
        self._context = collector.context
        self._default_process = collector.default_simulation.process

        self._loaded_by: dict[str, list[str]] = {}  # the labels of entry points, by library path
        for entry in collector.entries:
            if entry.kind == "installed":
                continue
            for library in entry.libraries:
                self._loaded_by.setdefault(library.copy.path, []).append(entry.label)

    def find_all(self, python: Python | None, python_evidence: str) -> dict[str, Component]:
        """Return every component, by name."""
        specs = {spec.name: spec for spec in COMPONENTS}
        for declared in self._context.plan.components:
            spec = declared.to_spec()
            specs[spec.name] = spec

        components = {}
        for name, spec in specs.items():
            components[name] = self._find_component(spec, python, python_evidence)

        # This comes last, since the search for one component may record a gap that hides another.
        for name, spec in specs.items():
            components[name] = replace(components[name], unseen=self._list_unseen(spec))
        return components

    def _find_component(
        self, spec: ComponentSpec, python: Python | None, python_evidence: str
    ) -> Component:
        if spec.source == "library":
            return Component(
                installations=self._find_libraries(spec, spec.names),
                parts=self._find_libraries(spec, spec.parts),
            )
        if spec.source == "os":
            return Component(self._find_os(spec))
        if spec.source == "subject":
            return Component(tuple(self._collector.installations.get(spec.name, ())))
        if spec.source == "program":
            with self._context.gap_on_error("programs", spec.name):
                return Component(find_programs(self._collector, spec))
            return Component()

        if python is None:
            return Component()
        if spec.source == "python":
            interpreter = Installation(
                python.path, python.version, (python_evidence,), default=True
            )
            return Component((interpreter,))
        return Component(self._find_distributions(spec, python))

    def _list_unseen(self, spec: ComponentSpec) -> tuple[str, ...]:
        """Return what could not be read, and may hide an installation."""
        topics = _GAP_TOPICS.get(spec.source, spec.names)
        unseen = [
            f"{gap.subject}: {gap.reason}" for gap in self._context.gaps if gap.topic in topics
        ]

        if spec.source == "library":
            unseen += self._list_unreadable_libraries(spec.names)
        return tuple(unseen)

    def _list_unreadable_libraries(self, stems: tuple[str, ...]) -> list[str]:
        """Return the files of these names that may not be read or are cut short, with the reason.

        Such a file shows neither that there is an installation, nor that there is none.
        """
        unreadable = []
        for path in self._list_library_files(stems):
            try:
                if self._context.tree.is_file(path):
                    self._context.binaries.load(path)
            except Unreadable as error:
                unreadable.append(f"{path}: {error.reason}")
            except ElfError as error:
                if isinstance(error, TruncatedElf):
                    unreadable.append(f"{path}: {error}")

        return unreadable

    def _list_library_files(self, stems: tuple[str, ...]) -> list[str]:
        paths: list[str] = []
        for name in stems:
            paths += self._collector.inventory.find_by_stem(name)
        return paths

    def _find_libraries(
        self, spec: ComponentSpec, stems: tuple[str, ...]
    ) -> tuple[Installation, ...]:
        binaries = self._choose_one_file_per_installation(stems)
        loads_shared_copy = any(
            binary.path in self._loaded_by and not is_private(binary.path) for binary in binaries
        )

        installations = []
        for binary in binaries:
            # A wheel's private copy counts as loaded only if no shared copy is.
            loaded_by = self._loaded_by.get(binary.path, [])
            if loads_shared_copy and is_private(binary.path):
                loaded_by = []

            version, evidence = self._collector.versions.read(spec, binary)
            installation = Installation(
                path=binary.path,
                version=version,
                evidence=evidence,
                soname=binary.soname,
                loaded_by=tuple(dict.fromkeys(loaded_by)),
                default=self._is_default(binary),
                built_for=self._collector.versions.read_cuda_major(spec, binary.path),
            )
            installations.append(installation)

        return tuple(installations)

    def _choose_one_file_per_installation(self, stems: tuple[str, ...]) -> list[Binary]:
        """Return the libraries of these names: first those that load, then the default one."""
        paths = self._list_library_files(stems)
        paths += [path for path in self._loaded_by if stem(path) in stems]

        binaries = []
        for path in paths:
            binary = self._context.binaries.get(path)
            if binary and binary.machine == self._default_process.search.machine:
                binaries.append(binary)

        def rank(binary: Binary) -> tuple[bool, bool]:
            return binary.path not in self._loaded_by, not self._is_default(binary)

        # Wheels store links as full copies, so one soname in one directory is one installation.
        chosen: dict[tuple[str, str], Binary] = {}
        for binary in sorted(dict.fromkeys(binaries), key=rank):
            if "/stubs/" not in binary.path or binary.path in self._loaded_by:
                chosen.setdefault((posixpath.dirname(binary.path), binary.soname), binary)

        return list(chosen.values())

    def _is_default(self, binary: Binary) -> bool:
        return self._default_process.find_library(binary.soname) is binary

    def _find_os(self, spec: ComponentSpec) -> tuple[Installation, ...]:
        path, fields = read_os_release(self._context)
        if not path or (spec.names and fields.get("ID") not in spec.names):
            return ()
        return (Installation(path, fields.get("VERSION_ID"), ("os-release",), default=True),)

    def _find_distributions(self, spec: ComponentSpec, python: Python) -> tuple[Installation, ...]:
        distributions = []
        for name in spec.names:
            for distribution in python.distributions:
                if distribution.name == name:
                    distributions.append(distribution)

        active = next((distribution for distribution in distributions if distribution.active), None)
        importers = tuple(
            entry.label
            for entry in self._collector.entries
            if entry.kind == "import" and entry.path and entry.package == spec.name
        )

        installations = []
        for distribution in distributions:
            is_active = distribution is active
            installation = Installation(
                path=distribution.location,
                version=distribution.version,
                evidence=(f"{distribution.installer} package {distribution.name}",),
                loaded_by=importers if is_active else (),
                default=is_active,
            )
            installations.append(installation)

        return tuple(installations)
