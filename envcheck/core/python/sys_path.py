"""An interpreter's `sys.path`, worked out from its files as the `site` module would."""

from __future__ import annotations

import posixpath
import re
from typing import Iterator, NamedTuple

from envcheck.core.context import TargetContext
from envcheck.core.filesystem import FileSystem, absolute
from envcheck.core.formats.metadata import literals, settings
from envcheck.core.python.interpreter import Interpreter
from envcheck.core.version import numbers

# Start-up hooks that make nothing importable that is not also on sys.path.
_HARMLESS_HOOKS = re.compile(
    r"distutils-precedence|_virtualenv|.*-nspkg|.*coverage|pytest-cov|_?pynvml\w*|_cuda_bindings|__editable__"
)
# In sitecustomize: a statement that always adds one fixed folder, and anything else that may change what imports
_ADDS_FOLDER = re.compile(
    r"^(?:(?P<site>site\.addsitedir)\(|sys\.path\.append\(|sys\.path\.insert\((?P<position>\d{1,4}), *)"
    r"""r?["'](?P<folder>/[^"'\n]*)["']\) *$""",
    re.M,
)
_MAY_CHANGE_IMPORTS = re.compile(
    r"(?<!os\.)\b(path|meta_path|path_hooks|modules|addsitedir|exec|eval|runpy|__import__|import_module)\b"
)
_IMPORTED = re.compile(r"^[ \t]*(?:from +(\w+)|import +([\w., ]+))", re.M)
_HARMLESS_IMPORTS = ("apport_python_hook",)  # in the sitecustomize of Debian and Ubuntu


class SysPath(NamedTuple):
    folders: tuple[str, ...]  # those that exist, without links
    mapped: dict[str, str]  # where editable installs put each package
    opaque: tuple[str, ...]  # archives and start-up hooks, which may hold any module
    has_workdir: bool = True  # `python -c` and `python -m` look in the working directory first


def predict(context: TargetContext, python: Interpreter) -> SysPath:
    entries = pythonpath_entries(context)
    if python.release:
        entries += context.tree.glob(
            python.prefix, f"lib*/python{python.release.replace('.', '')}.zip"
        )
    if python.stdlib:
        entries += [python.stdlib, _find_dynload(context, python.stdlib)]

    builder = _PathBuilder(context, entries)
    for site in _site_folders(context, python):
        builder.add_site(site)

    builder.run_hook("sitecustomize", python.stdlib)
    if has_user_site(context.tree, python, context.env):
        builder.run_hook("usercustomize", python.stdlib)

    path = SysPath((), builder.mapped, tuple(builder.opaque), _searches_workdir(context, python))
    return with_entries(context, path, builder.entries)


def pythonpath_entries(context: TargetContext) -> list[str]:
    entries = context.env.get("PYTHONPATH", "").split(":")
    return [absolute(entry, context.launch.workdir) for entry in entries if entry]


def with_entries(context: TargetContext, path: SysPath, entries: list[str]) -> SysPath:
    folders, archives = [], []
    for entry in entries:
        with context.looking("distributions"):
            if context.tree.is_folder(entry):
                folders.append(context.tree.real(entry) or entry)
            elif context.tree.is_file(entry):
                archives.append(entry)
    return path._replace(
        folders=tuple(dict.fromkeys(folders)),
        opaque=tuple(dict.fromkeys((*path.opaque, *archives))),
    )


def has_user_site(tree: FileSystem, python: Interpreter, env: dict[str, str]) -> bool:
    """Whether it looks in ~/.local. CPython reads its switches as numbers, so 0 is the same as unset."""
    return env.get("PYTHONNOUSERSITE", "") in ("", "0") and not _is_sealed(tree, python)


def _is_sealed(tree: FileSystem, python: Interpreter) -> bool:
    """Whether it is a venv without the system's packages."""
    config = settings(tree.text(python.venv + "/pyvenv.cfg") or "") if python.venv else {}
    return config.get("include-system-site-packages", "true").lower() != "true"


def _find_dynload(context: TargetContext, stdlib: str) -> str:
    """Return the folder of the standard library's extensions, which PYTHONHOME=prefix:exec_prefix sets apart."""
    exec_prefix = context.env.get("PYTHONHOME", "").partition(":")[2]
    if not exec_prefix:
        return f"{stdlib}/lib-dynload"
    return posixpath.join(exec_prefix, *stdlib.split("/")[-2:], "lib-dynload")


def _searches_workdir(context: TargetContext, python: Interpreter) -> bool:
    """Any value of PYTHONSAFEPATH takes the working directory off, and an empty element of PYTHONPATH puts it back."""
    pythonpath = context.env.get("PYTHONPATH", "")
    if pythonpath and "" in pythonpath.split(":"):
        return True
    return not context.env.get("PYTHONSAFEPATH") or numbers(python.release) < (3, 11)


def _site_folders(context: TargetContext, python: Interpreter) -> Iterator[str]:
    source = context.tree.text(f"{python.stdlib}/site.py") if python.stdlib else None
    if source is None or "-packages" not in source:  # a damaged one tells nothing
        source = ""
    elif context.env.get("PYTHONHOME") and _has_cpythons_own_site(context, python):
        source = "site-packages"

    if python.venv:
        yield from _sites_of_prefix(context, python, python.venv, source)
    if _is_sealed(context.tree, python):
        return

    user_site = has_user_site(context.tree, python, context.env)
    base = context.env.get("PYTHONUSERBASE") or (
        context.env.get("HOME") and context.env["HOME"] + "/.local"
    )
    if base and user_site:
        yield f"{base}/lib/python{python.release}/site-packages"

    # Red Hat's site.py ties /usr/local to the user site, and leaves it out while an RPM is being built.
    if "RPM_BUILD_ROOT" in source and user_site and "RPM_BUILD_ROOT" not in context.env:
        yield from _sites_of_prefix(context, python, "/usr/local", source)
    yield from _sites_of_prefix(context, python, python.prefix.rstrip("/"), source)


def _has_cpythons_own_site(context: TargetContext, python: Interpreter) -> bool:
    """Since 3.11 `site` is frozen into the program, so a PYTHONHOME at Debian's prefix does not bring Debian's."""
    if not python.is_recognised or numbers(python.release) < (3, 11):
        return False

    with context.looking("python", python.path):
        return not any(binary.search(rb"dist-packages|RPM_BUILD_ROOT") for binary in python.core)
    return False


def _sites_of_prefix(
    context: TargetContext, python: Interpreter, prefix: str, source: str
) -> Iterator[str]:
    """`source` is that of site.py. Without it, the folders of both CPython and Debian count."""
    name = f"python{python.release}"
    is_debians = "dist-packages" in source

    if python.venv or not is_debians:
        for libdir in (context.env.get("PYTHONPLATLIBDIR") or "lib64", "lib"):
            yield f"{prefix}/{libdir}/{name}/site-packages"
    if is_debians or not source:
        for place in (f"local/lib/{name}", "lib/python3", f"lib/{name}"):
            yield f"{prefix}/{place}/dist-packages"


class _PathBuilder:
    """Extends sys.path as the `site` module does, and notes what it cannot follow."""

    def __init__(self, context: TargetContext, entries: list[str]) -> None:
        self._context = context
        self._tree = context.tree
        self.entries = entries
        self.mapped: dict[str, str] = {}
        self.opaque: list[str] = []

    def add_site(self, site: str) -> None:
        self.entries.append(site)
        with self._context.looking("distributions"):
            for pth in self._tree.glob(site, "[!.]*.pth"):
                self.entries += _read_pth(self._tree, pth, self.mapped, self.opaque)

    def run_hook(self, module: str, stdlib: str | None) -> None:
        """Add the folders that sitecustomize or usercustomize always adds. If it may do more, it is opaque."""
        with self._context.looking("distributions"):
            path = self._find(module, self.entries)
            if path is None:
                return

            if not path.endswith(".py"):
                self.opaque.append(path)
                return

            source = re.sub(r"(?m)(^|\s)#.*", "", self._tree.text(path) or "")
            source = re.sub(r"(?m)^(import [\w, ]+); *", r"\1\n", source)
            for call in _ADDS_FOLDER.finditer(source):
                if call["site"]:
                    self.add_site(call["folder"])
                elif call["position"]:
                    self.entries.insert(int(call["position"]), call["folder"])
                else:
                    self.entries.append(call["folder"])

            rest = _ADDS_FOLDER.sub("", source)
            if _MAY_CHANGE_IMPORTS.search(rest) or self._imports_other_code(rest, stdlib):
                self.opaque.append(path)

    def _imports_other_code(self, source: str, stdlib: str | None) -> bool:
        """Whether it imports something that is installed and is no part of the standard library."""
        folders = [entry for entry in self.entries if entry != stdlib]
        names = {
            name
            for groups in _IMPORTED.findall(source)
            for name in re.findall(r"\w+", " ".join(groups))
        }
        return any(self._find(name, folders) for name in names.difference(_HARMLESS_IMPORTS))

    def _find(self, module: str, folders: list[str]) -> str | None:
        endings = ("/__init__.py", ".py", ".pyc")
        paths = (f"{folder}/{module}{ending}" for folder in folders for ending in endings)
        return next(filter(self._tree.is_file, paths), None)


def _read_pth(
    tree: FileSystem, pth: str, mapped: dict[str, str], opaque: list[str]
) -> Iterator[str]:
    site = posixpath.dirname(pth)
    for line in (tree.text(pth) or "").lstrip("\ufeff").splitlines():
        if line.startswith(("import ", "import\t")):
            finder = re.match(r"import (__editable__\w+)", line)
            mapping = finder and literals(tree.text(f"{site}/{finder.group(1)}.py") or "").get(
                "MAPPING"
            )
            if isinstance(mapping, dict):
                mapped.update({str(name): str(place) for name, place in mapping.items()})
            elif not _HARMLESS_HOOKS.match(posixpath.basename(pth)):
                opaque.append(pth)
        elif line.strip() and not line.startswith("#"):
            yield posixpath.join(site, line.rstrip())
