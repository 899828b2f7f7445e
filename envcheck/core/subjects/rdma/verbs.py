"""A replay of how libibverbs loads its providers (`load_drivers` in libibverbs/dynamic_driver.c)."""

from __future__ import annotations

import posixpath
import re
from typing import Iterator, NamedTuple

from envcheck.core.components.versions import newest_version
from envcheck.core.context import TargetContext
from envcheck.core.facts.rdma import Provider, Verbs
from envcheck.core.filesystem import Unreadable
from envcheck.core.loader.binaries import Binary
from envcheck.core.loader.process import Mapped
from envcheck.core.loader.simulation import LoadSimulation
from envcheck.core.subjects.context import CollectorContext
from envcheck.core.subjects.rdma.opening import named, open_first

MAX_CONFIG = 1 << 20
_PROVIDER_FILE = re.compile(r"lib(\w+)-rdmav(\d+)\.so")
_USUAL_PROVIDERS = ("mlx5", "mlx4", "efa", "bnxt_re", "ionic", "irdma", "erdma", "mana", "hns")


class Layout(NamedTuple):
    """What is fixed when libibverbs is built."""

    abi: str
    config: str
    folder: str
    dynamic: bool  # it opens providers at all


def read_layout(binary: Binary) -> Layout:
    def text(pattern: bytes) -> str:
        found = binary.search(pattern)
        return found.group(1).decode("utf-8", "surrogateescape") if found else ""

    suffix = text(rb"%s-rdmav(\d+)\.so")
    private = (newest_version(binary, "IBVERBS_PRIVATE_") or "").rpartition("_")[2]
    return Layout(
        suffix or private,
        text(rb"(/[^\0]{0,400}libibverbs\.d)/?\0") or "/etc/libibverbs.d",
        text(rb"(/[^\0]{0,400})/lib%s-rdmav\d+\.so")
        or posixpath.dirname(binary.path) + "/libibverbs",
        bool(suffix),
    )


def driver_names(config: str) -> list[str]:
    return re.findall(r"(?m)^[ \t]*driver[ \t]+([^ \t\n]+)", config)


def read_settings_file(context: TargetContext, path: str) -> str:
    """Empty if the job would not get to read it either."""
    try:
        return context.tree.text(path, MAX_CONFIG) or ""
    except Unreadable:
        if context.launch.as_job_user:
            return ""
        raise


def examine_verbs(
    collector: CollectorContext, replay: LoadSimulation, verbs: Mapped, name: str
) -> Verbs:
    binary, copy = verbs.binary, verbs.library.copy
    if not (named([verbs], "libibverbs") or binary.defines("ibv_get_device_list")):
        return Verbs(name, copy, genuine=False)
    layout = read_layout(binary)
    listed: dict[str, list[tuple[str, str]]] = {}
    for written, source in _listed(collector.context, layout.config):
        short = (
            re.sub("^lib", "", posixpath.basename(written)) if written.startswith("/") else written
        )
        listed.setdefault(short, []).append((written, source))
    files = _provider_files(collector)
    built_in = _built_in(binary, layout)
    providers = {}
    for short in dict.fromkeys((*listed, *files, *built_in, *_USUAL_PROVIDERS)):
        present = binary.path if short in built_in else _already_loaded(replay, verbs, short)
        own = tuple(files.get(short, ()))
        if present:
            providers[short] = Provider(short, present=present)
        elif short in listed or own:
            tries = [
                _load(replay, verbs, layout, short, own, *line)
                for line in listed.get(short, [(short, "")])
            ]
            providers[short] = next((provider for provider in tries if provider.loads), tries[0])
    return Verbs(name, copy, True, layout.abi, layout.config, providers)


def _listed(context: TargetContext, config: str) -> Iterator[tuple[str, str]]:
    variable = next((name for name in ("RDMAV_DRIVERS", "IBV_DRIVERS") if name in context.env), "")
    yield from (
        (name, variable) for name in re.split("[:;]", context.env.get(variable, "")) if name
    )
    try:
        paths = [posixpath.join(config, name) for name in context.tree.entries(config)]
    except Unreadable:
        if not context.launch.as_job_user:
            raise
        paths = []
    for path in paths:  # every file counts, whatever it is called
        yield from ((name, path) for name in driver_names(read_settings_file(context, path)))


def _provider_files(collector: CollectorContext) -> dict[str, list[str]]:
    files: dict[str, list[str]] = {}
    for path in collector.inventory.paths:
        found = _PROVIDER_FILE.fullmatch(posixpath.basename(path)) if "-rdmav" in path else None
        if found and collector.context.binaries.get(path):
            files.setdefault(found.group(1), []).append(path)
    return files


def _built_in(binary: Binary, layout: Layout) -> list[str]:
    exported = re.findall(rb"\0verbs_provider_(\w+)(?=\0)", binary.symbol_names())
    names = [name.decode() for name in exported]
    # A static build has no code to open providers, and may hide their symbols.
    hidden = [
        name
        for name in _USUAL_PROVIDERS
        if not layout.dynamic and binary.search(b"\0%s\0" % name.encode())
    ]
    return [name for name in names if binary.defines(f"verbs_provider_{name}")] + hidden


def _already_loaded(replay: LoadSimulation, verbs: Mapped, name: str) -> str:
    """A provider registers in its constructor, so one that was linked or preloaded needs no .driver file."""
    library = named(replay.process.mapped, f"lib{name}")
    return library.binary.path if library and verbs in library.needs else ""


def _load(
    replay: LoadSimulation,
    verbs: Mapped,
    layout: Layout,
    name: str,
    files: tuple[str, ...],
    written: str,
    source: str,
) -> Provider:
    abis = (
        [layout.abi]
        if layout.abi
        else [path.rpartition("-rdmav")[2][: -len(".so")] for path in files] or ["NN"]
    )
    starts = (
        [written] if written.startswith("/") else [f"{layout.folder}/lib{written}", f"lib{written}"]
    )
    opened = open_first(
        replay, (f"{start}-rdmav{abi}.so" for abi in abis for start in starts), verbs
    )
    bound = named(opened.library.closure(), "libibverbs") if opened.library else None
    other = bound.binary.path if bound and bound is not verbs else ""
    return Provider(name, source, attempts=opened.attempts, registers_with=other, files=files)
