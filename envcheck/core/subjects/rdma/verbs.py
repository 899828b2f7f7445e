"""Simulates how libibverbs loads its providers (`load_drivers` in libibverbs/dynamic_driver.c)."""

from __future__ import annotations

import posixpath
import re
from typing import Iterator, NamedTuple

from envcheck.core.components.versions import find_newest_symbol_version
from envcheck.core.context import TargetContext
from envcheck.core.facts.rdma import Provider, Verbs
from envcheck.core.filesystem import Unreadable
from envcheck.core.loader.binaries import Binary
from envcheck.core.loader.process import MappedFile
from envcheck.core.loader.simulation import LoadSimulation
from envcheck.core.subjects.context import CollectorContext
from envcheck.core.subjects.rdma.dlopen import find_by_stem, open_first

MAX_CONFIG_BYTES = 1 << 20

_PROVIDER_FILE = re.compile(r"lib(\w+)-rdmav(\d+)\.so")
_USUAL_PROVIDERS = ("mlx5", "mlx4", "efa", "bnxt_re", "ionic", "irdma", "erdma", "mana", "hns")
_DRIVER_VARIABLES = ("RDMAV_DRIVERS", "IBV_DRIVERS")  # the first that is set counts

# Strings in libibverbs. The "%s" is where it fills in the name of a provider.
_EMBEDDED_ABI = rb"%s-rdmav(\d+)\.so"
_EMBEDDED_CONFIG_DIRECTORY = rb"(/[^\0]{0,400}libibverbs\.d)/?\0"
_EMBEDDED_PROVIDER_DIRECTORY = rb"(/[^\0]{0,400})/lib%s-rdmav\d+\.so"


class _BuildSettings(NamedTuple):
    """What is fixed when libibverbs is built."""

    abi: str  # the NN of -rdmavNN.so, or "" if it cannot be told
    config_directory: str
    provider_directory: str
    opens_providers: bool  # False for a static build


class _DriverEntry(NamedTuple):
    """A provider, as a configuration file or a variable lists it."""

    driver: str  # its name, or its path up to "-rdmav"
    source: str  # the file or the variable; empty if nothing lists it

    @property
    def is_path(self) -> bool:
        return self.driver.startswith("/")

    @property
    def provider_name(self) -> str:
        if self.is_path:
            return re.sub("^lib", "", posixpath.basename(self.driver))
        return self.driver


def examine_verbs(
    collector: CollectorContext, simulation: LoadSimulation, verbs: MappedFile, name: str
) -> Verbs:
    """Return a libibverbs that was opened as `name`, with the state of each provider."""
    is_genuine = find_by_stem([verbs], "libibverbs") or verbs.binary.defines("ibv_get_device_list")
    if not is_genuine:
        return Verbs(name, verbs.library.copy, genuine=False)

    build = _read_build_settings(verbs.binary)
    return Verbs(
        name=name,
        copy=verbs.library.copy,
        genuine=True,
        abi=build.abi,
        config=build.config_directory,
        providers=_find_providers(collector, simulation, verbs, build),
    )


def parse_driver_file(config: str) -> list[str]:
    """Return the drivers that the text of a .driver file lists."""
    return re.findall(r"(?m)^[ \t]*driver[ \t]+([^ \t\n]+)", config)


def read_config_file(context: TargetContext, path: str) -> str:
    """Return the text of a file, or "" if it is missing or the job could not read it either."""
    try:
        return context.tree.text(path, MAX_CONFIG_BYTES) or ""
    except Unreadable:
        if context.launch.as_job_user:
            return ""
        raise


def _read_build_settings(binary: Binary) -> _BuildSettings:
    def find_string(pattern: bytes) -> str:
        match = binary.search(pattern)
        return match.group(1).decode("utf-8", "surrogateescape") if match else ""

    abi_in_file_names = find_string(_EMBEDDED_ABI)
    private_version = find_newest_symbol_version(binary, "IBVERBS_PRIVATE_") or ""
    config_directory = find_string(_EMBEDDED_CONFIG_DIRECTORY)
    provider_directory = find_string(_EMBEDDED_PROVIDER_DIRECTORY)

    return _BuildSettings(
        abi=abi_in_file_names or private_version.rpartition("_")[2],
        config_directory=config_directory or "/etc/libibverbs.d",
        provider_directory=provider_directory or posixpath.dirname(binary.path) + "/libibverbs",
        opens_providers=bool(abi_in_file_names),
    )


def _find_providers(
    collector: CollectorContext,
    simulation: LoadSimulation,
    verbs: MappedFile,
    build: _BuildSettings,
) -> dict[str, Provider]:
    """Return each provider that is listed, installed, built in or already loaded, by name."""
    listed: dict[str, list[_DriverEntry]] = {}
    for entry in _read_driver_entries(collector.context, build.config_directory):
        listed.setdefault(entry.provider_name, []).append(entry)

    installed = _find_provider_files(collector)
    built_in = _list_built_in_providers(verbs.binary, build)

    providers = {}
    for name in dict.fromkeys((*listed, *installed, *built_in, *_USUAL_PROVIDERS)):
        present = verbs.binary.path if name in built_in else _find_loaded(simulation, verbs, name)
        if present:
            providers[name] = Provider(name, present=present)
        elif name in listed or name in installed:
            files = tuple(installed.get(name, ()))
            entries = listed.get(name, [_DriverEntry(driver=name, source="")])
            results = [
                _load_provider(simulation, verbs, build, entry=entry, files=files)
                for entry in entries
            ]
            providers[name] = next((result for result in results if result.loads), results[0])

    return providers


def _read_driver_entries(context: TargetContext, config_directory: str) -> Iterator[_DriverEntry]:
    """Yield the drivers that the environment lists, and then those of the configuration files."""
    variable = next((name for name in _DRIVER_VARIABLES if name in context.env), "")
    for driver in re.split("[:;]", context.env.get(variable, "")):
        if driver:
            yield _DriverEntry(driver, source=variable)

    try:
        file_names = list(context.tree.entries(config_directory))
    except Unreadable:
        if context.launch.as_job_user:
            return  # the job cannot read it either
        raise

    for file_name in file_names:  # every file counts, whatever it is called
        path = posixpath.join(config_directory, file_name)
        for driver in parse_driver_file(read_config_file(context, path)):
            yield _DriverEntry(driver, source=path)


def _find_provider_files(collector: CollectorContext) -> dict[str, list[str]]:
    """Return every libNAME-rdmavNN.so on the target, by NAME."""
    files: dict[str, list[str]] = {}
    for path in collector.inventory.paths:
        if "-rdmav" not in path:
            continue

        match = _PROVIDER_FILE.fullmatch(posixpath.basename(path))
        if match and collector.context.binaries.get(path):
            files.setdefault(match.group(1), []).append(path)
    return files


def _list_built_in_providers(binary: Binary, build: _BuildSettings) -> list[str]:
    matches = re.findall(rb"\0verbs_provider_(\w+)(?=\0)", binary.read_symbol_names())
    mentioned = map(bytes.decode, matches)
    names = [name for name in mentioned if binary.defines(f"verbs_provider_{name}")]

    # A static build has no code to open providers, and may hide their symbols.
    if not build.opens_providers:
        names += [name for name in _USUAL_PROVIDERS if binary.search(b"\0%s\0" % name.encode())]
    return names


def _find_loaded(simulation: LoadSimulation, verbs: MappedFile, name: str) -> str:
    """Return the path of a provider that is already in the process and uses this libibverbs.

    A provider registers in its constructor, so one that was linked or preloaded needs no .driver
    file.
    """
    library = find_by_stem(simulation.process.mapped, f"lib{name}")
    if library is None or verbs not in library.needs:
        return ""
    return library.binary.path


def _load_provider(
    simulation: LoadSimulation,
    verbs: MappedFile,
    build: _BuildSettings,
    *,
    entry: _DriverEntry,
    files: tuple[str, ...],
) -> Provider:
    """Simulate how libibverbs opens one listed provider. `files` are its installed copies."""
    opened = open_first(simulation, _list_provider_paths(build, entry, files), caller=verbs)

    other_verbs = ""
    if opened.library is not None:
        linked = find_by_stem(opened.library.closure(), "libibverbs")
        if linked is not None and linked is not verbs:
            other_verbs = linked.binary.path

    return Provider(
        name=entry.provider_name,
        listed_by=entry.source,
        attempts=opened.attempts,
        registers_with=other_verbs,
        files=files,
    )


def _list_provider_paths(
    build: _BuildSettings, entry: _DriverEntry, files: tuple[str, ...]
) -> list[str]:
    """Return what libibverbs passes to dlopen for a provider, in order."""
    if build.abi:
        suffixes = [f"{build.abi}.so"]
    elif files:
        suffixes = [path.rpartition("-rdmav")[2] for path in files]
    else:
        suffixes = ["NN.so"]

    if entry.is_path:
        prefixes = [entry.driver]
    else:
        prefixes = [f"{build.provider_directory}/lib{entry.driver}", f"lib{entry.driver}"]

    return [f"{prefix}-rdmav{suffix}" for suffix in suffixes for prefix in prefixes]
