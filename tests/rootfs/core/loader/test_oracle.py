"""The replay of the loader, held to the real ld.so on random library graphs.

ENVCHECK_GRAPHS raises the number of graphs. ENVCHECK_GLIBC names an unpacked Debian root, whose
ld.so, C library and ldconfig are then used in place of this machine's.
"""

from __future__ import annotations

import os
import posixpath
import shutil
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from envcheck.core.facts.loading import Problem
from envcheck.core.filesystem import LINK, DirectoryFileSystem, absolute_path
from envcheck.core.loader.binaries import Binaries
from envcheck.core.loader.binding import Binder, Unbound
from envcheck.core.loader.process import LoadResult, MappedFile, Process
from envcheck.core.loader.search import Search
from tests.support.glibc import INTERPRETER, Glibc, Job, Observation, Open, Step
from tests.support.graphs import Graph, generate
from tests.support.linker import Linker
from tests.support.needs import need, need_tool, works

GRAPHS = max(80, int(os.environ.get("ENVCHECK_GRAPHS", "0")))
JOBS = 10
# What the agreed runs must have shown between them. `features` says what each word means.
EXPECTED = {
    *(
        f"via {way}"
        for way in ("rpath", "runpath", "ld_library_path", "cache", "default", "path", "preload")
    ),
    *(f"passed over {state}" for state in ("dangling", "loop", "foreign", "32-bit", "stale")),
    *(f"start: {end}" for end in ("ok", "missing", "empty", "invalid", "version", "symbol")),
    *(f"dlopen: {end}" for end in ("ok", "missing", "empty", "invalid", "version", "symbol")),
    *(f"folder with {token}" for token in ("$ORIGIN", "${ORIGIN}", "$LIB", "${LIB}")),
    *(f"preloaded by {setting}" for setting in ("LD_PRELOAD", "/etc/ld.so.preload")),
    *(f"ignored in {setting}" for setting in ("LD_PRELOAD", "/etc/ld.so.preload")),
    *(f"dlopen {scope} by {way}" for scope in ("global", "local") for way in ("name", "path")),
    *("inherited rpath", "rpath of the program", "rpath beside runpath", "dlopen from a library"),
    *(
        "origin in a linked folder",
        "origin of a linked file",
        "empty element",
        "relative element",
        "semicolon",
    ),
    *(
        "symlink",
        "hard link",
        "other soname",
        "needed by path",
        "cycle",
        "hidden copy",
        "nodefaultlib",
    ),
    *("lazy failure", "unbound weak symbol", "versioned symbol", "symbol of the global scope"),
    *(
        "gnu hash",
        "sysv hash",
        "missing copied data",
        "missing thread-local",
        "token in a version need",
    ),
}


@pytest.fixture(scope="module")
def linker(tmp_path_factory: pytest.TempPathFactory) -> Linker:
    return Linker(tmp_path_factory.mktemp("linker"))


@pytest.fixture(scope="module")
def glibc(linker: Linker, tmp_path_factory: pytest.TempPathFactory) -> Glibc:
    unshare = [
        need_tool("unshare", "util-linux"),
        "--mount",
        *(["--map-root-user"] if os.geteuid() else []),
    ]
    need(works(*unshare, "true"), "needs root or user namespaces, for a private mount namespace")
    need(works(INTERPRETER, "--list-diagnostics"), "needs glibc 2.33 or later")
    return Glibc(tmp_path_factory.mktemp("glibc"), Path(os.environ.get("ENVCHECK_GLIBC", "/")))


def test_replay_agrees_on_the_first_graphs(linker: Linker, glibc: Glibc, tmp_path: Path) -> None:
    assert compare_graphs(8, linker, glibc, tmp_path)


@pytest.mark.integration
def test_replay_agrees_with_the_real_loader(linker: Linker, glibc: Glibc, tmp_path: Path) -> None:
    reached = compare_graphs(GRAPHS, linker, glibc, tmp_path)

    print(*(f"{count:7} {name}" for name, count in sorted(reached.items())), sep="\n")
    assert EXPECTED - set(reached) == set()


def compare_graphs(count: int, linker: Linker, glibc: Glibc, directory: Path) -> Counter[str]:
    """Assert that the replay agrees on each graph, and count the features that they showed."""
    reached: Counter[str] = Counter()
    for seed in range(count):
        graph = generate(seed, directory / str(seed), linker, glibc, JOBS)
        for job in graph.jobs:
            replay = Replay(graph.root, job)
            assert_agree(replay, glibc.observe(graph.root, job))
            reached.update(set(features(graph, replay)))
        shutil.rmtree(graph.root)  # one that fails is kept

    return reached


@dataclass
class Attempt:
    """The start, or one dlopen."""

    request: Open | None
    caller: MappedFile | None
    load: LoadResult
    unbound: list[Unbound] = field(default_factory=list)

    @property
    def fatal(self) -> list[Unbound]:
        return [found for found in self.unbound if not found.lazy]

    @property
    def outcome(self) -> str:
        if self.load.problems:
            return self.load.problems[0].kind
        return "ok" if not self.fatal else "version" if self.fatal[0].versions else "symbol"

    @property
    def step(self) -> Step:
        lazy = {
            (found.consumer.binary.path, r.name) for found in self.unbound for r in found.references
        }
        return Step(
            [m.binary.path for m in self.load.mapped if "ld-linux" not in m.binary.name], lazy
        )


class Replay:
    """A job, replayed as far as its first failure."""

    def __init__(self, root: Path, job: Job) -> None:
        self.root, self.job = root, job
        self.tree = DirectoryFileSystem(str(root))
        binaries = Binaries(self.tree)
        program = binaries.load(job.program)
        loader = binaries.load(program.elf.interpreter or "")
        self.process = Process(Search(binaries, loader, program.machine, job.env, job.workdir))
        self.attempts: list[Attempt] = []
        self._binder = Binder()
        self._bind(Attempt(None, None, self.process.start(program)))
        for request in job.opens:
            if self.attempts[-1].outcome != "ok":
                break
            callers = [
                m
                for m in self.process.mapped
                if not m.binary.name.startswith(("ld-linux", "libc.so"))
            ]
            caller = callers[request.caller % len(callers)]
            self._bind(
                Attempt(
                    request,
                    caller,
                    self.process.dlopen(request.name, caller=caller, share=request.share),
                )
            )

    def real(self, path: str) -> str | None:
        return self.tree.realpath(absolute_path(path, self.job.workdir))

    def _bind(self, attempt: Attempt) -> None:
        now = attempt.request is not None and attempt.request.now
        attempt.unbound = self._binder.find_unbound(self.process, attempt.load, now)
        self.attempts.append(attempt)


def assert_agree(replay: Replay, real: Observation) -> None:
    last = replay.attempts[-1]
    story = (
        f"in {replay.root}, {replay.job}: ld.so gave {real.failure or 'ok'}, "
        f"the replay {last.outcome}"
    )
    assert [attempt.step for attempt in replay.attempts if attempt.outcome == "ok"] == real.steps, (
        story
    )
    assert set(replay.attempts[0].load.ignored_preloads) == real.ignored_preloads, story
    assert (last.outcome == "ok") == (not real.failure), story
    if last.load.problems:
        assert is_same_problem(replay, last.load.problems[0], real.failure), story
    elif last.fatal:
        assert is_same_unbound(replay, last.fatal, real.failure), story


def is_same_problem(replay: Replay, problem: Problem, failure: tuple[str, ...]) -> bool:
    kind, named = failure[:2]
    # The loader gives a DT_NEEDED with its tokens expanded.
    is_named = named == problem.name or (
        named.endswith(problem.name.removeprefix("$ORIGIN")) and "$" in problem.name
    )
    if problem.provider is None:
        return (kind, problem.kind) == ("missing", "missing") and is_named
    is_empty = (replay.root / problem.provider.path[1:]).stat().st_size == 0
    is_file = is_named or replay.real(named) == problem.provider.path
    return kind == "refused" and is_file and problem.kind == ("empty" if is_empty else "invalid")


def is_same_unbound(replay: Replay, fatal: list[Unbound], failure: tuple[str, ...]) -> bool:
    """Versions are checked in load order.

    Files are relocated in an order that the replay does not follow.
    """
    first = fatal[0]
    match failure:
        case ("version", provider, version, consumer) if first.provider is not None:
            paths = (first.provider.binary.path, first.consumer.binary.path)
            return (
                paths == (replay.real(provider), replay.real(consumer))
                and first.versions[0] == version
            )
        case ("assertion", "dl-version"):
            return first.abort_reason == "token"
        case ("assertion", "dl-lookup"):
            return any(found.abort_reason == "unversioned" for found in fatal)
        case ("symbol", consumer, symbol):
            lacking = {
                (u.consumer.binary.path, r.name)
                for u in fatal
                for r in u.references
                if not u.abort_reason
            }
            return (replay.real(consumer), symbol) in lacking
    return False


def features(graph: Graph, replay: Replay) -> Iterator[str]:
    """What had an effect on a run. A feature that is only present in the root does not count."""
    yield from (
        f"ignored in {setting}" for setting in replay.attempts[0].load.ignored_preloads.values()
    )
    for attempt in replay.attempts:
        yield f"{'dlopen' if attempt.request else 'start'}: {attempt.outcome}"
        yield from failure_features(graph, replay, attempt)
        if attempt.outcome != "ok":
            continue
        if attempt.request and attempt.load.mapped:
            way = "path" if "/" in attempt.request.name else "name"
            yield f"dlopen {'global' if attempt.request.share else 'local'} by {way}"
        for mapped in attempt.load.mapped:
            if mapped.binary.path in graph.modules:
                yield from search_features(graph, replay, attempt, mapped)
                yield from file_features(graph, replay, mapped)
                yield from symbol_features(graph, attempt, mapped)


def failure_features(graph: Graph, replay: Replay, attempt: Attempt) -> Iterator[str]:
    for problem in attempt.load.problems[:1]:
        in_default = any(
            replay.tree.is_file(f"{folder}/{problem.name}")
            for folder in replay.process.search.default_directories
        )
        if (
            problem.kind == "missing"
            and in_default
            and "nodefaultlib" in graph.modules[problem.consumer].options
        ):
            yield "nodefaultlib"
    for found in attempt.unbound:
        initials = {reference.name[0] for reference in found.references if not found.abort_reason}
        yield from chosen(
            {
                "lazy failure": found.lazy and attempt.outcome == "ok",
                "missing copied data": found.consumer.binary.elf.is_program and "d" in initials,
                "missing thread-local": "t" in initials,
                "token in a version need": found.abort_reason == "token",
                "unversioned provider": found.abort_reason == "unversioned",
            }
        )


def search_features(
    graph: Graph, replay: Replay, attempt: Attempt, mapped: MappedFile
) -> Iterator[str]:
    library, process = mapped.library, replay.process
    copy = library.copy
    if not library.needed_by:
        return
    requester = next(m.requester for m in process.mapped if m.binary.path == library.needed_by)
    for hit in process.search.find_hits(library.name, requester, process.program):
        if hit.state == "usable":
            break
        is_narrow = hit.state == "foreign" and (replay.tree.read(hit.opened_path) or b"")[4] == 1
        yield f"passed over {'32-bit' if is_narrow else hit.state}"
    yield f"via {copy.via}"
    yield from (
        f"folder with {t}" for t in ("$ORIGIN", "${ORIGIN}", "$LIB", "${LIB}") if t in copy.folder
    )
    owner = next(
        (m for m in process.mapped if m.binary.path == copy.owner and "ORIGIN" in copy.folder), None
    )
    origin = owner and replay.real(owner.requester.origin)
    consumer = graph.modules[library.needed_by]
    from_env, inherited = (
        copy.via == "ld_library_path",
        copy.via == "rpath" and copy.owner != library.needed_by,
    )
    yield from chosen(
        {
            f"preloaded by {copy.owner}": copy.via == "preload",
            "inherited rpath": inherited and not copy.owner.endswith("main"),
            "rpath of the program": inherited and copy.owner.endswith("main"),
            "rpath beside runpath": consumer.rpath and consumer.runpath,
            "dlopen from a library": mapped.requester.parent is None
            and not requester.binary.elf.is_program,
            "origin in a linked folder": owner and owner.requester.origin.startswith("/links"),
            "origin of a linked file": owner and origin != posixpath.dirname(owner.binary.path),
            "empty element": from_env and not copy.folder,
            "relative element": from_env and copy.folder in (".", "rel"),
            "semicolon": from_env and ";" in replay.job.env["LD_LIBRARY_PATH"],
            "needed by path": copy.via == "path" and mapped.requester.parent,
            "hidden copy": library.hidden,
        }
    )


def file_features(graph: Graph, replay: Replay, mapped: MappedFile) -> Iterator[str]:
    module, name = graph.modules[mapped.binary.path], posixpath.basename(mapped.library.name)
    opened = replay.tree.lstat(f"{mapped.requester.origin}/{name}")
    names = {
        posixpath.basename(n) for n, other in replay.process.by_name.items() if other is mapped
    }
    yield from chosen(
        {
            "symlink": opened and opened.kind == LINK,
            "hard link": (graph.root / mapped.binary.path[1:]).stat().st_nlink > 1
            and len(names) > 1,
            "other soname": module.soname and module.soname[:4] != name[:4],
            "cycle": any(mapped in other.needs for other in mapped.needs if other is not mapped),
        }
    )


def symbol_features(graph: Graph, attempt: Attempt, mapped: MappedFile) -> Iterator[str]:
    weak = [name for name, how in graph.modules[mapped.binary.path].uses if how == "weak"]
    if any(not any(other.binary.defines(name) for other in attempt.load.scope) for name in weak):
        yield "unbound weak symbol"
    for reference in mapped.binary.references:
        supplier = next(
            (other for other in attempt.load.scope if other.binary.select_supplied([reference])),
            None,
        )
        if supplier is not None and supplier.binary.path in graph.modules:
            options = graph.modules[supplier.binary.path].options
            yield from chosen(
                {
                    "versioned symbol": reference.version,
                    "symbol of the global scope": supplier
                    not in attempt.load.mapped + mapped.needs,
                    "gnu hash": "--hash-style=gnu" in options,
                    "sysv hash": "--hash-style=sysv" in options,
                }
            )


def chosen(conditions: dict[str, object]) -> list[str]:
    return [name for name, holds in conditions.items() if holds]
