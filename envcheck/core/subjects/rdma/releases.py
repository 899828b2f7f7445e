"""Finds which releases of OFED and rdma-core are installed."""

from __future__ import annotations

import re
from typing import Iterator

from envcheck.core.components.packages import DPKG
from envcheck.core.components.versions import VersionEvidence
from envcheck.core.context import TargetContext
from envcheck.core.facts.components import Installation
from envcheck.core.formats.metadata import dpkg_versions
from envcheck.core.formats.sonames import is_private
from envcheck.core.loader.binaries import Binary
from envcheck.core.process.child import run_child
from envcheck.core.subjects.context import CollectorContext
from envcheck.core.version import version_numbers

MAX_SCRIPT_BYTES = 4 << 20

# Best first. MLNX_OFED's installer puts its own name in front of the internal one, which DOCA
# leaves alone.
_OFED_NAMES = ("MLNX_OFED_LINUX", "OFED-internal", "OFED")
_OFED_RELEASE = r"(\d+\.\d+(?:-\d+(?:\.\d+)*)?)"  # such as 24.10-1.1.4.0
# The line of ofed_info that handles the option -s
_SHORT_OPTION_LINE = r"""[\s"']-s\b.*\b(echo|printf)\b"""

_OFED_PACKAGES = (
    "ofed-scripts",
    "mlnx-ofed-kernel-utils",
    "mlnx-ofed-kernel-dkms",
    "mlnx-ofed-kernel-modules",
)
# The release and the build in a package's version: 24.10.OFED.24.10.1.1.4 or 5.9-OFED.5.9.0.5.6
_OFED_PACKAGE_VERSION = r"OFED\.(\d+\.\d+)\.(\d+\.\d+\.\d+)"

_VERBS_PACKAGES = r"rdma-core|libibverbs1?"
# libibverbs.so.1.A.R.P is release R.P. The libibverbs from before rdma-core is libibverbs.so.1.0.0.
_RELEASE_IN_VERBS_NAME = r"\.so\.1\.\d+\.(\d\d+(?:\.\d+)?)$"
# This leaves out OFED's packages, whose versions begin with OFED's number, as 2410mlnx54 does.
_RDMA_CORE_PACKAGE_VERSION = r"\d\d+(\.\d+)*"


def parse_ofed_release(text: str) -> str | None:
    """Return the release in the output of `ofed_info -s`, or in the text of that script."""
    lines = [line for line in text.splitlines() if not line.lstrip().startswith("#")]
    short_option_lines = [line for line in lines if re.search(_SHORT_OPTION_LINE, line)]

    for part in ("\n".join(short_option_lines), "\n".join(lines)):
        for name in _OFED_NAMES:
            match = re.search(rf"(?<![\w-]){name}-{_OFED_RELEASE}", part)
            if match:
                return match.group(1)
    return None


def find_ofed(collector: CollectorContext) -> list[Installation]:
    """Return the installation of OFED, if there is one."""
    context = collector.context
    script = None
    clues: list[VersionEvidence] = []

    with context.gap_on_error("ofed"):
        script = context.which("ofed_info") or context.which("/usr/bin/ofed_info")
        if script:
            clues.extend(_read_ofed_info(context, script))
    clues.extend(_read_ofed_packages(collector))

    if not script and not clues:
        return []

    version, evidence = _choose_version(clues)
    return [Installation(script or f"{DPKG}/status", version, evidence, default=True)]


def find_rdma_core(collector: CollectorContext) -> list[Installation]:
    """Return an installation for each copy of libibverbs that the job's loader could take."""
    users: dict[str, list[str]] = {}
    for use in collector.find_library_uses("libibverbs"):
        users.setdefault(use.library.binary.path, []).append(use.entry.label)
    paths = [*collector.inventory.find_by_stem("libibverbs"), *users]

    # A package's private copy counts as loaded only if no shared copy is.
    users = {path: labels for path, labels in users.items() if not is_private(path)} or users

    process = collector.default_simulation.process.fork()
    process.dlopen("libibverbs.so.1")
    default = process.by_name.get("libibverbs.so.1")

    installations = []
    for binary in dict.fromkeys(map(collector.context.binaries.get, paths)):
        if binary is None or binary.machine != process.search.machine:
            continue

        version, evidence = _choose_version(_read_rdma_core_clues(collector, binary))
        installation = Installation(
            path=binary.path,
            version=version,
            evidence=evidence,
            soname=binary.soname,
            loaded_by=tuple(dict.fromkeys(users.get(binary.path, ()))),
            default=default is not None and default.binary is binary,
        )
        installations.append(installation)
    return installations


def _read_ofed_info(context: TargetContext, script: str) -> Iterator[VersionEvidence]:
    if context.plan.executes:
        printed = _run_ofed_info(context, script)
        if printed:
            yield printed, "ofed_info -s"

    written = parse_ofed_release(context.tree.text(script, MAX_SCRIPT_BYTES) or "")
    if written:
        yield written, "text of ofed_info"


def _run_ofed_info(context: TargetContext, script: str) -> str | None:
    """Return the release that `ofed_info -s` prints, or None if it fails."""
    try:
        ended = run_child(
            [script, "-s"],
            env=context.env,
            cwd=context.launch.workdir,
            timeout=context.plan.timeout,
        )
    except OSError:
        return None

    if ended.status != 0:
        return None
    return parse_ofed_release(ended.stdout.decode(errors="replace"))


def _read_ofed_packages(collector: CollectorContext) -> Iterator[VersionEvidence]:
    if not any(package.name in _OFED_PACKAGES for package in collector.packages.list_debian()):
        return

    # Whole versions are needed, since older packages have the build where Debian has its revision.
    versions = dpkg_versions(collector.context.tree.text(f"{DPKG}/status") or "")
    for name in _OFED_PACKAGES:
        version = versions.get(name, "")
        match = re.search(_OFED_PACKAGE_VERSION, version) or re.match(r"(\d+\.\d+)", version)
        if match:
            yield "-".join(match.groups()), f"Debian package {name}"


def _read_rdma_core_clues(collector: CollectorContext, binary: Binary) -> list[VersionEvidence]:
    clues: list[VersionEvidence] = []

    match = re.search(_RELEASE_IN_VERBS_NAME, binary.name)
    if match:
        clues.append((match.group(1), "file name"))

    with collector.context.gap_on_error("versions", binary.path):
        package = collector.packages.find_owner(binary.path, _VERBS_PACKAGES)
        if package and re.fullmatch(_RDMA_CORE_PACKAGE_VERSION, package.version):
            clues.append((package.version, f"{package.manager} package {package.name}"))

    return clues


def _choose_version(clues: list[VersionEvidence]) -> tuple[str | None, tuple[str, ...]]:
    """Return the version of the first clue, and the sources of all clues that agree with it."""
    if not clues:
        return None, ()

    chosen, _ = clues[0]
    release = version_numbers(chosen)[:2]
    evidence = tuple(source for version, source in clues if version_numbers(version)[:2] == release)
    return chosen, evidence
