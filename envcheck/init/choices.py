"""What a first matrix asks for, and how tightly."""

import re
from collections.abc import Iterator, Sequence

from envcheck.core.components.spec import ComponentSpec
from envcheck.core.components.table import COMPONENTS
from envcheck.core.facts.components import Installation
from envcheck.core.facts.target import Facts
from envcheck.core.frameworks.ecosystem import LAUNCHERS
from envcheck.core.frameworks.registry import BY_MODULE, BY_PACKAGE
from envcheck.core.subjects.rocm import data as rocm
from envcheck.core.version import numbers
from envcheck.init.lines import MatrixLine
from envcheck.matrix import Matrix
from envcheck.model.case import Case
from envcheck.model.components import effective_installations, loaders
from envcheck.model.mpi import in_use, stacks
from envcheck.model.stacks import stacks_used
from envcheck.model.wording import listed

MAX_PACKAGES = 12
# These move with a component that is asked for, or do not decide whether a job runs.
_FOLLOWERS = {
    *("os", "glibc", "libstdc++", "cublas", "nvjitlink", "hwloc", "cmake", "docker", "rocm-cmake"),
    *(package for package, framework in BY_PACKAGE.items() if framework.incidental),
    *(row.name for row in rocm.LIBRARIES if row.name not in ("hip", "rccl", "miopen")),
}
_BY_MAJOR = ("numpy", "rdma-core", "rhel", "rocky")
_MPIS = ("openmpi", "mpich", "intelmpi", "mvapich", "cray-mpich")
_WORD = re.compile(r"[A-Za-z0-9]([\w.-]{0,80}[A-Za-z0-9])?", re.ASCII)


def propose(facts: Facts, base: Matrix, everything: bool = False) -> list[MatrixLine]:
    """Without what `base` already says: replacing that could hide a failure."""
    case = Case(facts, base)
    lines = [
        *_top(case),
        *_components(facts, everything),
        *_packages(case, everything),
        *_mpi(case),
    ]
    return [line for line in lines if line.key not in getattr(base, line.table, ())]


def host_lines(declared: Matrix, base: Matrix) -> list[MatrixLine]:
    """The hosts of the command line, under short names."""
    lines: dict[str, MatrixLine] = {}
    for host in (host for name, host in declared.hosts.items() if name not in base.hosts):
        name = "-".join(
            re.findall("[a-z0-9_]+", (host.model or host.driver or host.runtime).lower())
        )
        while name in lines or name in base.hosts:
            name += "-2"
        runtime = None if host.runtime == "docker" else host.runtime
        keys = {"gpu": host.model, "driver": host.driver, "runtime": runtime, "nodes": host.nodes}
        lines[name] = MatrixLine(
            "hosts", name, {key: value for key, value in keys.items() if value}
        )
    return list(lines.values())


def _top(case: Case) -> Iterator[MatrixLine]:
    used = stacks_used(case)
    if len(used) == 1 and case.matrix.accelerator is None:
        yield MatrixLine("", "accelerator", used.pop(), "a build without it fails")
    sound = [
        entry
        for entry in case.entry_points
        if entry.path and not entry.problems and not case.declares(entry)
    ]
    frameworks = (
        entry.name for entry in sound if entry.kind == "import" and entry.name in BY_MODULE
    )
    if imports := [name for name in frameworks if not BY_MODULE[name].incidental]:
        yield MatrixLine("", "imports", imports, "add your job's own modules")
    found = [entry.name for entry in sound if entry.kind == "command" and entry.name in LAUNCHERS]
    if commands := [name for name in found if name != "mpiexec" or "mpirun" not in found]:
        yield MatrixLine("", "commands", commands, "and its programs")


def _components(facts: Facts, everything: bool) -> Iterator[MatrixLine]:
    mpis = {library.implementation or "mpi" for library in in_use(Case(facts, Matrix()))}
    for spec in COMPONENTS:
        copies, basis = effective_installations(facts, spec.name)
        minor = spec.name in _FOLLOWERS or (spec.name in (*_MPIS, "mpi") and spec.name not in mpis)
        if copies and (everything or not minor):
            # Of copies that nothing loads, one in the range is enough.
            counted = (
                copies
                if basis == "loaded"
                else [max(copies, key=lambda copy: numbers(copy.version or ""))]
            )
            yield MatrixLine(
                "require", spec.name, _wanted(spec, counted), _found(facts, spec, counted, basis)
            )


def _wanted(spec: ComponentSpec, copies: Sequence[Installation]) -> str:
    versions = [copy.version or "" for copy in copies]
    if spec.named:
        return f"==={versions[0]}" if re.fullmatch(r"[a-z][a-z0-9-]{0,40}", versions[0]) else "*"
    return series(versions, 1 if spec.name in _BY_MAJOR else 2)


def series(versions: Sequence[str], digits: int = 2) -> str:
    """The range of the minor releases that these are of, as far as that is known: "2.21" for 2.21.5."""
    digits = min(digits, *(len(numbers(version)) for version in versions))
    if not digits:
        return "*"
    # From the text, which keeps the zero of 22.04
    parts = (
        re.findall("[0-9]+", re.sub(r"^\s*[0-9]+:(?=[0-9])", "", version))[:digits]
        for version in versions
    )
    found = sorted({".".join(part[:30] for part in each) for each in parts}, key=numbers)
    return found[0] if len(found) == 1 else f">={found[0]},<={found[-1]}"


def _found(facts: Facts, spec: ComponentSpec, copies: Sequence[Installation], basis: str) -> str:
    versions = listed(list(dict.fromkeys(copy.version or "version unknown" for copy in copies)))
    if spec.source == "distribution" or not (copies[0].loaded_by or copies[0].soname):
        return versions
    how = {"default": "no entry point loads it", "installed": "on no search path"}.get(basis)
    return f"{versions}; {how or loaders(facts, copies[0]) + ' it'}"


def _packages(case: Case, everything: bool) -> list[MatrixLine]:
    """Those that are compiled against the GPU stack, and so are the first to break."""
    compiled = {
        entry.package for entry in case.of_kind("extension") if {"cuda", "rocm"} & set(entry.traits)
    }
    components = {
        name for spec in COMPONENTS if spec.source == "distribution" for name in spec.names
    }
    lines = [
        MatrixLine("packages", found.name, series([found.version]), found.version)
        for found in (case.facts.python.distributions if case.facts.python else ())
        if found.active and compiled & set(found.modules) and _WORD.fullmatch(found.name)
        if found.name not in components and not found.name.startswith("nvidia-")
    ]
    return sorted(lines, key=lambda line: line.key)[: None if everything else MAX_PACKAGES]


def _mpi(case: Case) -> Iterator[MatrixLine]:
    support = [
        library.gpu.get(stack) for library in in_use(case, idle=False) for stack in stacks(case)
    ]
    if support and all(each and each.built and each.enabled for each in support):
        yield MatrixLine("mpi", "gpu_aware", True, "an MPI that takes no GPU buffers fails")
