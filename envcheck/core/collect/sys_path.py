"""An interpreter's `sys.path`, worked out from its files as the `site` module would."""

from __future__ import annotations

import posixpath
import re
from typing import Iterator, NamedTuple

from envcheck.core.collect.interpreter import Interpreter
from envcheck.core.collect.survey import Survey
from envcheck.core.formats.metadata import literals, settings
from envcheck.core.tree import Tree, absolute

# Start-up hooks that make nothing importable that is not also on sys.path.
_HARMLESS_HOOKS = re.compile(
    r"distutils-precedence|_virtualenv|.*-nspkg|.*coverage|pytest-cov|_?pynvml\w*|_cuda_bindings|__editable__"
)


class SysPath(NamedTuple):
    folders: tuple[str, ...]  # those that exist, without links
    mapped: dict[str, str]  # where editable installs put each package
    opaque: tuple[str, ...]  # archives and start-up hooks, which may hold any module


def predict(survey: Survey, python: Interpreter) -> SysPath:
    tree = survey.tree
    entries = [absolute(e, survey.launch.workdir) for e in survey.env.get("PYTHONPATH", "").split(":") if e]
    if python.stdlib:
        entries += [python.stdlib, python.stdlib + "/lib-dynload"]
    mapped: dict[str, str] = {}
    opaque: list[str] = []
    for site in _site_folders(survey, python):
        entries.append(site)
        with survey.looking("distributions"):
            for pth in tree.glob(site, "[!.]*.pth"):
                entries += _read_pth(tree, pth, mapped, opaque)
    return with_entries(survey, SysPath((), mapped, tuple(opaque)), entries)


def with_entries(survey: Survey, path: SysPath, entries: list[str]) -> SysPath:
    folders, archives = [], []
    for entry in entries:
        with survey.looking("distributions"):
            if survey.tree.is_folder(entry):
                folders.append(survey.tree.real(entry) or entry)
            elif survey.tree.is_file(entry):
                archives.append(entry)
    return SysPath(tuple(dict.fromkeys(folders)), path.mapped, tuple(dict.fromkeys((*path.opaque, *archives))))


def has_user_site(tree: Tree, python: Interpreter, env: dict[str, str]) -> bool:
    """Whether it looks in ~/.local. CPython reads its switches as numbers, so 0 is the same as unset."""
    return env.get("PYTHONNOUSERSITE", "") in ("", "0") and not _is_sealed(tree, python)


def _is_sealed(tree: Tree, python: Interpreter) -> bool:
    """Whether it is a venv without the system's packages."""
    config = settings(tree.text(python.venv + "/pyvenv.cfg") or "") if python.venv else {}
    return config.get("include-system-site-packages", "true").lower() != "true"


def _site_folders(survey: Survey, python: Interpreter) -> Iterator[str]:
    name = f"python{python.release}"
    if python.venv:
        yield from (f"{python.venv}/{lib}/{name}/site-packages" for lib in ("lib64", "lib"))
    if _is_sealed(survey.tree, python):
        return
    base = survey.env.get("PYTHONUSERBASE") or (survey.env.get("HOME") and survey.env["HOME"] + "/.local")
    if base and has_user_site(survey.tree, python, survey.env):
        yield f"{base}/lib/{name}/site-packages"
    prefix = python.prefix.rstrip("/")
    site = survey.tree.text(f"{python.stdlib}/site.py") if python.stdlib else None
    site = site if site and "-packages" in site else None  # a damaged one tells nothing
    if site is None or "dist-packages" in site:  # Debian's
        yield from (f"{prefix}/{place}/dist-packages" for place in (f"local/lib/{name}", "lib/python3", f"lib/{name}"))
    if site is None or "dist-packages" not in site:
        for root in ("/usr/local", prefix) if "RPM_BUILD_ROOT" in (site or "") else (prefix,):  # Red Hat's
            yield from (f"{root}/{lib}/{name}/site-packages" for lib in ("lib64", "lib"))


def _read_pth(tree: Tree, pth: str, mapped: dict[str, str], opaque: list[str]) -> Iterator[str]:
    site = posixpath.dirname(pth)
    for line in (tree.text(pth) or "").lstrip("\ufeff").splitlines():
        if line.startswith(("import ", "import\t")):
            finder = re.match(r"import (__editable__\w+)", line)
            mapping = finder and literals(tree.text(f"{site}/{finder.group(1)}.py") or "").get("MAPPING")
            if isinstance(mapping, dict):
                mapped.update({str(name): str(place) for name, place in mapping.items()})
            elif not _HARMLESS_HOOKS.match(posixpath.basename(pth)):
                opaque.append(pth)
        elif line.strip() and not line.startswith("#"):
            yield posixpath.join(site, line.rstrip())
