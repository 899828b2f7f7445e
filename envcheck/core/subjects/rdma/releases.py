"""Which releases of OFED and rdma-core are installed."""

from __future__ import annotations

import re
from typing import Iterator

from envcheck.core.components.packages import DPKG
from envcheck.core.components.versions import Clue
from envcheck.core.context import TargetContext
from envcheck.core.facts.components import Installation
from envcheck.core.formats.metadata import dpkg_versions
from envcheck.core.formats.sonames import is_private
from envcheck.core.loader.binaries import Binary
from envcheck.core.process.child import run_child
from envcheck.core.subjects.context import CollectorContext
from envcheck.core.version import numbers

MAX_SCRIPT = 4 << 20
_RELEASE = r"(\d+\.\d+(?:-\d+(?:\.\d+)*)?)"
# MLNX_OFED's installer puts its own name in front of the internal one, which DOCA leaves alone.
_OFED_NAMES = tuple(
    rf"(?<![\w-]){name}-{_RELEASE}" for name in ("MLNX_OFED_LINUX", "OFED-internal", "OFED")
)
_OFED_PACKAGES = (
    "ofed-scripts",
    "mlnx-ofed-kernel-utils",
    "mlnx-ofed-kernel-dkms",
    "mlnx-ofed-kernel-modules",
)
_VERBS_PACKAGES = r"rdma-core|libibverbs1?"


def ofed_release(text: str) -> str | None:
    """From what `ofed_info -s` prints, or from the script's line that prints it."""
    lines = [line for line in text.splitlines() if not line.lstrip().startswith("#")]
    short = [line for line in lines if re.search(r"""[\s"']-s\b.*\b(echo|printf)\b""", line)]
    matches = (re.search(name, "\n".join(part)) for part in (short, lines) for name in _OFED_NAMES)
    return next((match.group(1) for match in matches if match), None)


def find_ofed(collector: CollectorContext) -> list[Installation]:
    context = collector.context
    script = None
    clues: list[Clue] = []
    with context.looking("ofed"):
        script = context.which("ofed_info") or context.which("/usr/bin/ofed_info")
        clues.extend(_from_script(context, script) if script else ())
    clues.extend(_from_packages(collector))
    if not (script or clues):
        return []
    return [Installation(script or f"{DPKG}/status", *_settle(clues), default=True)]


def _from_script(context: TargetContext, script: str) -> Iterator[Clue]:
    if context.plan.executes:
        try:
            ended = run_child(
                [script, "-s"],
                env=context.env,
                cwd=context.launch.workdir,
                timeout=context.plan.timeout,
            )
            printed = (
                ofed_release(ended.stdout.decode(errors="replace")) if ended.status == 0 else None
            )
        except OSError:  # its text still tells
            printed = None
        if printed:
            yield printed, "ofed_info -s"
    written = ofed_release(context.tree.text(script, MAX_SCRIPT) or "")
    if written:
        yield written, "text of ofed_info"


def _from_packages(collector: CollectorContext) -> Iterator[Clue]:
    if not any(package.name in _OFED_PACKAGES for package in collector.packages.debian()):
        return
    # Whole versions, since older packages have the build where Debian has its revision
    versions = dpkg_versions(collector.context.tree.text(f"{DPKG}/status") or "")
    for name in filter(versions.__contains__, _OFED_PACKAGES):
        # 24.10.OFED.24.10.1.1.4, 5.9-OFED.5.9.0.5.6, or the release alone
        version = versions[name]
        found = re.search(r"OFED\.(\d+\.\d+)\.(\d+\.\d+\.\d+)", version) or re.match(
            r"(\d+\.\d+)", version
        )
        if found:
            yield "-".join(found.groups()), f"Debian package {name}"


def find_rdma_core(collector: CollectorContext) -> list[Installation]:
    loaded_by: dict[str, list[str]] = {}
    for use in collector.uses("libibverbs"):
        loaded_by.setdefault(use.library.binary.path, []).append(use.entry.label)
    shared = {path: labels for path, labels in loaded_by.items() if not is_private(path)}
    process = collector.default.process.fork()
    process.dlopen("libibverbs.so.1")
    default = process.by_name.get("libibverbs.so.1")
    binaries = dict.fromkeys(
        map(
            collector.context.binaries.get, [*collector.inventory.of_stem("libibverbs"), *loaded_by]
        )
    )
    return [
        Installation(
            binary.path,
            *_rdma_core_release(collector, binary),
            soname=binary.soname,
            loaded_by=tuple(dict.fromkeys((shared or loaded_by).get(binary.path, ()))),
            default=default is not None and default.binary is binary,
        )
        for binary in binaries
        if binary and binary.machine == process.search.machine
    ]


def _rdma_core_release(
    collector: CollectorContext, binary: Binary
) -> tuple[str | None, tuple[str, ...]]:
    clues: list[Clue] = []
    # libibverbs.so.1.A.R.P is release R.P. The libibverbs from before rdma-core is libibverbs.so.1.0.0.
    named = re.search(r"\.so\.1\.\d+\.(\d\d+(?:\.\d+)?)$", binary.name)
    if named:
        clues.append((named.group(1), "file name"))
    with collector.context.looking("versions", binary.path):
        package = collector.packages.owner(binary.path, _VERBS_PACKAGES)
        # OFED's packages, such as 2410mlnx54, begin with OFED's number.
        if package and re.fullmatch(r"\d\d+(\.\d+)*", package.version):
            clues.append((package.version, f"{package.manager} package {package.name}"))
    return _settle(clues)


def _settle(clues: list[Clue]) -> tuple[str | None, tuple[str, ...]]:
    """The first clue decides, and those that agree with it are its evidence."""
    if not clues:
        return None, ()
    version = clues[0][0]
    return version, tuple(
        source for found, source in clues if numbers(found)[:2] == numbers(version)[:2]
    )
