"""The Python entry points: which imports count, and the replay of each and of its late extensions."""

from __future__ import annotations

import posixpath
import re
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Iterator

from envcheck.core.facts.loading import EntryPoint, Obstacle, Origin, obstructed
from envcheck.core.facts.python import Distribution
from envcheck.core.filesystem import Unreadable, within
from envcheck.core.formats.elf import ElfError
from envcheck.core.frameworks.base import Framework
from envcheck.core.frameworks.registry import BY_MODULE, FRAMEWORKS, STANDS_FOR
from envcheck.core.loader.simulation import LoadSimulation
from envcheck.core.python.dependencies import lacking, replay_companions
from envcheck.core.python.environment import PythonEnvironment
from envcheck.core.python.extensions import ExtensionFile, Extensions
from envcheck.core.python.framework_imports import replay_first_use, replay_import
from envcheck.core.python.importer import Module
from envcheck.core.python.lazy_extensions import Imported, replay_late
from envcheck.core.python.module_files import check_kind, check_source
from envcheck.core.python.real_imports import ImportResult
from envcheck.core.version import numbers

# Built into every CPython, without a PyInit function to tell them by
_BUILT_IN = ("sys", "builtins", "marshal", "__main__")
# Packages that careless distributions install beside their own
_NOT_IMPORTED = ("benchmarks", "docs", "examples", "scripts", "test", "tests", "tools")
_SOURCES = (".py", ".pyc")


class Imports:
    def __init__(self, site: PythonEnvironment, interpreter: LoadSimulation) -> None:
        self._site = site
        self._importer = site.importer
        self._interpreter = interpreter
        self._extensions = Extensions(site)
        self._replays: dict[str, LoadSimulation] = {}
        self._numpy = next(
            (d for d in site.distributions.found if d.name == "numpy" and d.active), None
        )
        self._declared = tuple(
            dict.fromkeys(STANDS_FOR.get(name, name) for name in site.context.plan.imports)
        )
        for module in filter(
            None, (self._importer.find(name.partition(".")[0]) for name in self._declared)
        ):
            for folder in module.folders:
                self._extensions.add_package(folder)
        self._core = [framework.module for framework in FRAMEWORKS if self._is_installed(framework)]
        self._owner = {
            p: m for m in reversed(self._core) for p in site.siblings(BY_MODULE[m].package)
        }
        self._origins = self._choose()

    def to_run(self) -> dict[str, tuple[str, ...]]:
        """Each module, and those that a job would import before it."""
        modules = ((name, self._importer.find(name)) for name in self._origins)
        return {
            name: self._after(name) if module and module.is_extension else ()
            for name, module in modules
        }

    def replay(self, sightings: dict[str, ImportResult]) -> Iterator[EntryPoint]:
        self._site.context.progress("replaying the loader")
        for name, origin in self._origins.items():
            sighting = sightings.get(name)
            entry = EntryPoint(
                name,
                "import",
                origin,
                package=name.partition(".")[0],
                probe=sighting.probe if sighting else None,
            )
            try:
                yield self._replay_import(entry, sighting)
            except (ElfError, Unreadable) as error:
                yield replace(entry, unknown=str(error))
        declared = {name.partition(".")[0] for name in self._declared} - set(self._owner)
        imported = Imported(list(self._replays.values()))
        for package, natives in self._extensions.by_package.items():
            with self._site.context.looking("libraries", package):
                late = natives if package in declared else self._extensions.of_stack(package)
                if package in declared and self._importer.find(package) is None:
                    continue  # its import says that it is only there for another Python
                yield from replay_late(self._site, self._extensions, late, self._host_of, imported)

    def _choose(self) -> dict[str, Origin]:
        origins: dict[str, Origin] = {
            name: "discovered" if BY_MODULE[name].incidental else "core" for name in self._core
        }
        for name in filter(self._extensions.of_stack, self._extensions.by_package):
            own = self._importer.find(name)
            # An extension at the top level is reached through a package of its distribution, as flash_attn's is.
            for package in [name] if own and own.folders else sorted(self._site.siblings(name)):
                module = self._importer.find(package)
                is_package = module is not None and module.file is not None and bool(module.folders)
                if is_package and package not in self._owner and package not in _NOT_IMPORTED:
                    origins[package] = "discovered"
        return {**origins, **{name: "declared" for name in self._declared if name not in origins}}

    def _is_installed(self, framework: Framework) -> bool:
        modules = [self._importer.find(name) for name in (framework.package, *framework.after)]
        folder = self._folder(framework)
        if not framework.only_with:
            recorded = (
                found
                for found in self._site.distributions.found
                if found.active and not found.editable
            )
            return folder is not None or any(
                _is_build_of(framework.package, found) for found in recorded
            )
        if folder is None or not all(modules):
            return False
        was_there = any(
            fnmatchcase(path, f"{folder}/{framework.only_with}")
            for path in self._site.distributions.claims
        )
        return was_there or bool(self._site.tree.glob(folder, framework.only_with))

    def _folder(self, framework: Framework) -> str | None:
        """A folder without `__init__.py` is what an uninstall left behind."""
        module = self._importer.find(framework.package)
        return module.folders[0] if module and module.file and module.folders else None

    def _after(self, name: str) -> tuple[str, ...]:
        if name in BY_MODULE:
            wanted = list(BY_MODULE[name].after)
        else:
            eager = self._importer.eager(name)
            wanted = [
                self._owner.get(package, "")
                for package in (name.partition(".")[0], *eager.packages)
            ]
            wanted += [
                framework
                for path in eager.extensions
                for framework in self._extensions.frameworks_of(path)
            ]
        return tuple(module for module in self._core if module in wanted and module != name)

    def _base(self, after: tuple[str, ...]) -> LoadSimulation:
        """A process in which those imports have happened."""
        done = [self._replays[name] for name in after if name in self._replays]
        base = (done[-1] if done else self._interpreter).fork()
        for earlier in done[:-1]:
            for library in earlier.libraries:
                base.process.dlopen(library.copy.path)
        return base

    def _host_of(self, native: ExtensionFile) -> tuple[LoadSimulation, tuple[str, ...]]:
        package = self._owner.get(native.package, native.package)
        linked = self._extensions.frameworks_of(native.path)
        after = tuple(name for name in self._replays if name == package or name in linked)
        return self._base(after), after

    def _replay_import(self, entry: EntryPoint, sighting: ImportResult | None) -> EntryPoint:
        after = self._after(entry.name)
        replay = self._base(after)
        replay.seen = None
        if sighting is not None and sighting.maps is not None:
            replay.observe(sighting.maps)
        framework = BY_MODULE.get(entry.name)
        folder = self._folder(framework) if framework else None
        if framework and folder:
            with replay.process.falling_back_on(lambda name: self._of_frameworks(name, after)):
                replay_import(self._site, replay, framework, folder)
        if not (replay.files or replay.problems):
            self._replay_eager(replay, entry)
        if entry.probe is None or entry.probe.result != "ok":
            self._check_own_files(replay, entry.name)
        if framework and folder and not replay.problems:
            replay_companions(self._site, replay, entry.package)
        replay.add_what_was_seen()
        if sighting is not None and sighting.opened and sighting.probe.result != "driver":
            self._replay_failure(replay, sighting.opened, entry)
        entry = replace(entry, lacking=lacking(self._site, entry.name))
        if framework and folder and not entry.lacking:
            replay_first_use(self._site, replay, framework, folder)
        replay.open_parts()
        self._replays[entry.name] = replay
        entry = replace(
            entry,
            after=after,
            traits=self._extensions.traits(replay.files),
            numpy1=self._numpy1(replay),
        )
        return replay.entry(self._locate(entry, replay))

    def _of_frameworks(self, name: str, after: tuple[str, ...]) -> str | None:
        """A framework's own library, which its import has loaded even where the replay could not follow how."""
        folders = [
            folder for folder in (self._folder(BY_MODULE[module]) for module in after) if folder
        ]
        return next(
            (
                path
                for path in self._site.inventory.named(name)
                if any(within(path, f) for f in folders)
            ),
            None,
        )

    def _replay_eager(self, replay: LoadSimulation, entry: EntryPoint) -> None:
        eager = self._importer.eager(entry.name)
        package = self._importer.find(entry.package)
        if package is None:
            return
        # Python code often opens a library by path just before the extension that needs it.
        doubt = eager.loads_libraries or (
            entry.name not in self._declared and not package.is_extension
        )

        def find_fallback(name: str) -> str | None:
            path = self._site.installed_library(name, (*package.folders, package.path)[0])
            return (
                path
                if path and (doubt or set(path.split("/")) & set(eager.packages))
                else self._of_frameworks(name, self._after(entry.name))
            )

        passed = replay.seen if entry.probe and entry.probe.result == "ok" else None
        with replay.process.falling_back_on(find_fallback):
            for path in eager.extensions:
                if passed is None or self._site.tree.real(path) in passed:
                    self._site.open_for_import(replay, path, entry.name)

    def _check_own_files(self, replay: LoadSimulation, name: str) -> None:
        """Add the first problem that the kind or the name of a module's file shows, if nothing else explains it."""
        if replay.problems:
            return

        tree, module = self._site.tree, self._importer.find(name)
        if module is None:
            unusable = self._importer.find_unusable(name)
            if unusable is not None and not self._is_built_in(name):
                replay.files.append(tree.real(unusable) or unusable)
                misfit = obstructed(
                    Obstacle.OTHER_PYTHON, unusable, unusable, self._importer.misfit(unusable)
                )
                replay.fail(check_kind(tree, unusable) or misfit)
            return

        if name not in BY_MODULE:
            sources = self._importer.eager(name).sources
        else:  # following a framework's imports means reading hundreds of files
            sources = (module.path,) if module.path.endswith(_SOURCES) else ()

        for path in sources:
            with self._site.context.looking("distributions"):
                problem = check_source(tree, path, self._site.python.release)
                if problem is not None:
                    replay.fail(problem)
                    return

    def _replay_failure(self, replay: LoadSimulation, opened: str, entry: EntryPoint) -> None:
        """The load that really failed, without any benefit of the doubt."""
        real = self._site.tree.real(opened) if "/" in opened else opened
        if real in replay.files and replay.problems:
            return
        attempt = self._base(self._after(entry.name))
        attempt.observe(tuple(replay.seen or ()))
        attempt.add_what_was_seen()
        known = len(attempt.libraries)
        attempt.open(opened, via="path" if "/" in opened else None, by=entry.package)
        replay.fail(*attempt.problems)
        replay.libraries += [
            library for library in attempt.libraries[known:] if library not in replay.libraries
        ]

    def _numpy1(self, replay: LoadSimulation) -> tuple[str, ...]:
        if self._numpy is None or numbers(self._numpy.version) < (2,):
            return ()
        paths = (library.copy.path for library in replay.libraries if not library.late)
        own = [path for path in paths if any(within(path, folder) for folder in self._site.folders)]
        return tuple(filter(self._extensions.built_for_numpy1, own))

    def _locate(self, entry: EntryPoint, replay: LoadSimulation) -> EntryPoint:
        """The module's file, or else why there seems to be none."""
        module = self._importer.find(entry.name)
        parent = self._importer.find(entry.name.rpartition(".")[0]) if "." in entry.name else None
        if module is not None and (module.file or entry.name not in BY_MODULE):
            return replace(entry, path=module.path)
        if parent is not None and (entry.name in self._core or self._provides(parent, entry.name)):
            return replace(entry, path=(*replay.files, parent.path)[0])
        if self._is_built_in(entry.name):
            return replace(entry, path=self._site.python.path)
        unseen = [gap.subject for gap in self._site.context.gaps if gap.topic == "distributions"]
        hiding = [*unseen, *self._importer.path.opaque]
        unknown = f"it is in no folder of sys.path, but may come from {hiding[0]}" if hiding else ""
        return replace(entry, near=tuple(self._near(entry.name)), unknown=unknown)

    def _provides(self, parent: Module, name: str) -> bool:
        """As `os` makes `os.path`: by code, under a name that its source holds."""
        source = self._site.tree.text(parent.path) if parent.path.endswith(".py") else ""
        return (
            parent.is_extension
            or re.search(rf"\b{re.escape(name.rpartition('.')[2])}\b", source or "") is not None
        )

    def _is_built_in(self, name: str) -> bool:
        core = (mapped.binary for mapped in self._interpreter.process.mapped)
        return name in _BUILT_IN or any(binary.defines(f"PyInit_{name}") for binary in core)

    def _near(self, name: str) -> Iterator[str]:
        relative = name.replace(".", "/")
        for folder in dict.fromkeys((*self._site.folders, *self._site.inventory.sites)):
            with self._site.context.looking("versions"):
                for pattern in (f"{relative}/__init__.py", f"{relative}.py", f"{relative}.*so"):
                    for path in self._site.tree.glob(folder, pattern):
                        yield posixpath.dirname(path) if path.endswith("/__init__.py") else path


def _is_build_of(package: str, distribution: Distribution) -> bool:
    """As onnxruntime-gpu is of onnxruntime, whose files an uninstall of the CPU build takes along."""
    name = distribution.name
    return name == package or (name.startswith(package + "-") and package in distribution.modules)
