"""Frameworks that are installed where the job's Python does not look, and the interpreters that do look there."""

from __future__ import annotations

import copy
import posixpath
import re
from dataclasses import replace
from typing import Iterator, NamedTuple

from envcheck.core.components.packages import Packages
from envcheck.core.context import TargetContext
from envcheck.core.facts.loading import EntryPoint
from envcheck.core.facts.python import BY_FRAMEWORK, OtherPython
from envcheck.core.filesystem import Unreadable
from envcheck.core.frameworks.registry import GPU_FRAMEWORKS, MAIN_FRAMEWORKS
from envcheck.core.loader.diagnosis import LoadErrorAnalyzer
from envcheck.core.loader.inventory import Inventory
from envcheck.core.python import interpreter, sys_path
from envcheck.core.python import stack as python
from envcheck.core.python.module_files import check_kind
from envcheck.core.python.stack import BesideImports, PythonStack

_SITE = re.compile(r"(?P<prefix>.*)/lib(64)?/python(?P<release>[\d.]+t?)/(site|dist)-packages")
# Where environments lie in folders that the inventory passes over
_UNLISTED_PREFIXES = (
    "root/.cache/pypoetry/virtualenvs/*",
    "home/*/.cache/pypoetry/virtualenvs/*",
    "usr/share/*conda*",
    "usr/share/*conda*/envs/*",
    "usr/src/*/*venv",
    "var/lib/*/*venv",
)


class OtherEnvironment(NamedTuple):
    """The frameworks of one other interpreter."""

    python: str | None  # None if no interpreter was found that looks in these folders
    sites: dict[str, tuple[str, ...]]  # the frameworks in each

    @property
    def has_gpu_framework(self) -> bool:
        return any(name in GPU_FRAMEWORKS for names in self.sites.values() for name in names)


def examine_others(
    context: TargetContext,
    inventory: Inventory,
    packages: Packages,
    configured: tuple[str, ...],
    job: PythonStack,
    beside_imports: BesideImports,
) -> tuple[PythonStack, OtherPython | None]:
    """Return the interpreter to check in full, and a second one of which only the imports are checked.

    If the only framework is in another interpreter than the job's, that interpreter is one of the two. Every
    framework that is not checked in full leaves a gap.
    """
    environments = _find_environments(context, inventory, job)
    only = _choose_only(context, environments, job)

    main, second = job, None
    if only is not None and only.python is not None:
        takes_over = only.has_gpu_framework and _is_only_a_default(context, job)
        stack = _examine(
            context,
            inventory,
            packages,
            configured,
            only.python,
            beside_imports,
            in_full=takes_over,
        )
        if stack is None:
            second = _without_program(context, only.python)
        elif takes_over:
            main, second = stack, _as_other(job)
            environments = _find_environments(context, inventory, main)
        else:
            second = _as_other(stack)

    for environment in environments:
        for site, frameworks in environment.sites.items():
            context.miss("frameworks", site, ", ".join(frameworks))
    return main, second


def _choose_only(
    context: TargetContext, environments: list[OtherEnvironment], job: PythonStack
) -> OtherEnvironment | None:
    """Return the environment that alone has a framework. mpi4py counts only if there is no GPU framework at all."""
    # A node's /opt holds a whole site's software, which no job's health depends on.
    if context.plan.python or context.launch.kind == "node":
        return None

    installed = {
        entry.package for entry in job.entries if entry.kind == "import" and entry.origin == "core"
    }
    if installed.intersection(GPU_FRAMEWORKS):
        return None

    candidates = [environment for environment in environments if environment.has_gpu_framework]
    if not candidates and not installed:
        candidates = environments
    return candidates[0] if len(candidates) == 1 else None


def _is_only_a_default(context: TargetContext, job: PythonStack) -> bool:
    """Whether nothing shows that the job uses this Python: no command runs it, and it has nothing to import."""
    if context.plan.imports:
        return False
    if job.python is None:
        return not job.entries

    # Python's own base images end with CMD ["python3"], which is a prompt and no job.
    is_prompt = (
        job.python.chosen_by == "CMD"
        and len(context.launch.cmd) == 1
        and job.python.path.endswith(posixpath.basename(context.launch.cmd[0]))
    )
    if job.python.chosen_by != "PATH" and not is_prompt:
        return False
    return all(
        entry.kind == "interpreter" or entry.package in MAIN_FRAMEWORKS for entry in job.entries
    )


def _examine(
    context: TargetContext,
    inventory: Inventory,
    packages: Packages,
    configured: tuple[str, ...],
    path: str,
    beside_imports: BesideImports,
    in_full: bool,
) -> PythonStack | None:
    """Return None if there is no program at that path."""
    if not in_full:  # what the plan declares is asked of the job's Python
        context = copy.copy(context)
        context.plan = replace(context.plan, imports=())

    located = python.locate_at(context, path, BY_FRAMEWORK)
    if located is None:
        return None

    python.list_libraries(inventory, located)
    analyzer = LoadErrorAnalyzer(context, inventory, configured)
    return python.examine(
        context, inventory, packages, analyzer, located, beside_imports if in_full else None
    )


def _without_program(context: TargetContext, path: str) -> OtherPython | None:
    """Describe a venv whose link to its interpreter leads nowhere."""
    with context.looking("python"):
        problem = check_kind(context.tree, path)
        if problem is not None:
            entry = EntryPoint(path, "interpreter", "core", path=path, problems=(problem,))
            return OtherPython(path=path, python=None, entry_points=(entry,))
    return None


def _as_other(stack: PythonStack) -> OtherPython | None:
    if stack.python is None:
        return None
    return OtherPython(
        path=stack.python.path, python=stack.python, entry_points=tuple(stack.entries)
    )


def _find_environments(
    context: TargetContext, inventory: Inventory, job: PythonStack
) -> list[OtherEnvironment]:
    own = job.python.sys_path if job.python else ()
    environments: dict[str, OtherEnvironment] = {}

    for site in dict.fromkeys((*inventory.sites, *_unlisted_sites(context))):
        if site in own:
            continue
        with context.looking("versions"):
            frameworks = tuple(
                name
                for name in MAIN_FRAMEWORKS
                if context.tree.is_file(f"{site}/{name}/__init__.py")
            )
            if frameworks:
                path = _find_interpreter(context, site)
                environment = environments.setdefault(path or site, OtherEnvironment(path, {}))
                environment.sites[site] = frameworks

    return list(environments.values())


def _unlisted_sites(context: TargetContext) -> Iterator[str]:
    for prefix in _UNLISTED_PREFIXES if context.launch.kind != "node" else ():
        try:
            sites = context.tree.glob("/", f"{prefix}/lib/python3*/site-packages")
        except (
            Unreadable
        ):  # as for the inventory, a closed folder off the job's paths holds nothing for it
            continue
        yield from filter(None, map(context.tree.real, sites))


def _find_interpreter(context: TargetContext, site: str) -> str | None:
    """Return the interpreter that has a folder on its sys.path, or the dead link to it that a venv holds."""
    layout = _SITE.fullmatch(site)
    if layout is None:
        return None

    prefix, tree = layout["prefix"], context.tree
    names = ("python3", "python", f"python{layout['release']}")
    is_venv = tree.is_file(f"{prefix}/pyvenv.cfg")
    folders = (
        [f"{prefix}/bin"] if is_venv else [f"{prefix}/bin", *context.path_folders(), "/usr/bin"]
    )

    for path in filter(
        None, (context.which(name, [folder]) for folder in folders for name in names)
    ):
        described = interpreter.describe(context, path, BY_FRAMEWORK)
        if described.binary is not None and site in sys_path.predict(context, described).folders:
            return path

    links = (f"{prefix}/bin/{name}" for name in names)
    return next(
        (link for link in links if is_venv and tree.lstat(link) and not tree.real(link)), None
    )
