"""What amdsmi's wrapper, and a module that imports amdsmi, do when they are imported. Nothing is run."""

from __future__ import annotations

import ast
import re
import warnings
from typing import Iterator, NamedTuple

_ANY_ERROR = frozenset(("Exception", "BaseException"))
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_FILE = r"libamd_smi\.so[.\d]*"
# How wrappers spell each place. Releases try different ones, each in the order in which its source names them.
_PLACES = {
    "home": r"""(getenv|environ\.get)\(\s*["']ROCM_HOME|(getenv|environ\.get)\(\s*["']ROCM_PATH["']\s*\)""",
    "search": rf"""(?<!_libraries\[)(?<!/ )["']{_FILE}["']""",
    "prefix": r"__file__\)[\w.()]*(\.parent){4}|__file__\)[\w.()]*\.parents\[3\]",
    "beside": r"__file__\)(\.resolve\(\))?\.parent\b(?!\.parent)|dirname\((os\.path\.\w+\()?__file__",
    "cwd": r"Path\.cwd\(\)|getcwd\(\)",
    "standard": r"""["']/opt/rocm(/lib)?/?["']""",
    "literal": rf"""["'](/[^"'\s]*/{_FILE})["']""",
}
_USUAL_ORDER = ("home", "search", "beside", "standard")
_BUNDLING_ORDER = ("override", "bundled", "prefix", "search", "standard")


class SourceError(ValueError):
    """The text is not Python that this interpreter can parse."""


class Step(NamedTuple):
    """A simple statement that importing a module may reach."""

    statement: ast.stmt
    caught: frozenset[str]  # the exceptions that the `try` blocks around it catch
    conditional: bool

    def survives(self, *errors: str) -> bool:
        return bool(self.caught & (_ANY_ERROR | set(errors)))


def bound_names(source: str) -> tuple[str, ...]:
    """The functions whose absence from the library stops the import of a wrapper."""
    steps = (
        step
        for step in _steps(source)
        if not step.conditional and not step.survives("AttributeError")
    )
    names = (_looked_up(node) for step in steps for node in ast.walk(step.statement))
    return tuple(dict.fromkeys(name for name in names if name.startswith("amdsmi_")))


def import_of_amdsmi(source: str) -> Step | None:
    for step in _steps(source) if "amdsmi" in source else ():
        node = step.statement
        names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        names += [node.module or ""] if isinstance(node, ast.ImportFrom) and not node.level else []
        if any(name.partition(".")[0] == "amdsmi" for name in names):
            return step
    return None


def search_order(source: str) -> tuple[str, ...]:
    """Where a wrapper looks for its library: keys of `_PLACES`, "override", "bundled", or absolute paths."""
    code = re.sub(r"(?m)^\s*#.*", "", source)
    if "libamd_smi_python.so" in code:
        return _BUNDLING_ORDER
    marks = sorted(
        (found.start(), found.group(1) if place == "literal" else place)
        for place, pattern in _PLACES.items()
        for found in re.finditer(pattern, code)
    )
    return tuple(dict.fromkeys(place for _, place in marks)) or _USUAL_ORDER


def versioned_name(source: str) -> str | None:
    """The soname, in a wrapper that asks for one."""
    found = re.search(r"""["'/](libamd_smi\.so\.\d+)["']""", source)
    return found.group(1) if found else None


def _looked_up(node: ast.AST) -> str:
    # The generator binds what it did not find in the library to a stub of this name.
    if (
        isinstance(node, ast.Attribute)
        and isinstance(node.ctx, ast.Load)
        and "FIXME_STUB" not in ast.dump(node.value)
    ):
        return node.attr
    if (
        isinstance(node, ast.Call)
        and getattr(node.func, "id", "") == "getattr"
        and len(node.args) == 2
    ):
        fields = vars(node.args[1])
        name = fields.get("value", fields.get("s"))  # Python 3.7 has `s`
        return name if isinstance(name, str) else ""
    return ""


def _steps(source: str) -> Iterator[Step]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            module = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise SourceError(str(error)) from None
    return _walk(module.body, frozenset(), False)


def _walk(body: list[ast.stmt], caught: frozenset[str], conditional: bool) -> Iterator[Step]:
    for node in body:
        if isinstance(node, ast.Try):
            yield from _walk(node.body, caught.union(*map(_catches, node.handlers)), conditional)
            yield from _walk(node.orelse, caught, True)
            yield from _walk(node.finalbody, caught, conditional)
        elif isinstance(node, ast.With):
            named = {
                name.id
                for item in node.items
                for name in ast.walk(item)
                if isinstance(name, ast.Name)
            }
            yield from _walk(node.body, caught | named, conditional)  # contextlib.suppress
        elif isinstance(node, (ast.If, ast.For, ast.While)):
            yield from _walk(node.body + node.orelse, caught, True)
        elif not isinstance(node, _DEFINITIONS):
            yield Step(node, caught, conditional)


def _catches(handler: ast.ExceptHandler) -> frozenset[str]:
    if handler.type is None:
        return _ANY_ERROR
    return frozenset(node.id for node in ast.walk(handler.type) if isinstance(node, ast.Name))
