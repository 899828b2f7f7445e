"""What amdsmi's wrapper, and a module that imports amdsmi, do when they are imported.

Their source is read, and nothing is run.
"""

from __future__ import annotations

import ast
import re
import warnings
from typing import Iterator, NamedTuple

_CATCH_ALL = frozenset(("Exception", "BaseException"))
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)

_LIBRARY_FILE = r"libamd_smi\.so[.\d]*"
# How wrappers spell each location. Releases try different ones, each in the order in which its
# source names them.
_LOCATIONS = {
    "home": (
        r"""(getenv|environ\.get)\(\s*["']ROCM_HOME"""
        r"""|(getenv|environ\.get)\(\s*["']ROCM_PATH["']\s*\)"""
    ),
    "search": rf"""(?<!_libraries\[)(?<!/ )["']{_LIBRARY_FILE}["']""",
    "prefix": r"__file__\)[\w.()]*(\.parent){4}|__file__\)[\w.()]*\.parents\[3\]",
    "beside": (
        r"__file__\)(\.resolve\(\))?\.parent\b(?!\.parent)|dirname\((os\.path\.\w+\()?__file__"
    ),
    "cwd": r"Path\.cwd\(\)|getcwd\(\)",
    "standard": r"""["']/opt/rocm(/lib)?/?["']""",
    "literal": rf"""["'](/[^"'\s]*/{_LIBRARY_FILE})["']""",
}
_USUAL_ORDER = ("home", "search", "beside", "standard")
_BUNDLING_ORDER = ("override", "bundled", "prefix", "search", "standard")


class SourceError(ValueError):
    """The text is not Python that this interpreter can parse."""


class ReachableStatement(NamedTuple):
    """A simple statement that importing a module may reach."""

    node: ast.stmt
    caught: frozenset[str]  # the exceptions that the `try` blocks around it catch
    conditional: bool

    def survives(self, *errors: str) -> bool:
        """Return whether an exception that goes by one of these names would be caught."""
        return bool(self.caught & (_CATCH_ALL | set(errors)))


def find_required_functions(source: str) -> tuple[str, ...]:
    """Return the functions whose absence from the library stops the import of a wrapper."""
    names = []
    for statement in _parse_statements(source):
        if statement.conditional or statement.survives("AttributeError"):
            continue

        for node in ast.walk(statement.node):
            name = _read_attribute_name(node)
            if name.startswith("amdsmi_"):
                names.append(name)

    return tuple(dict.fromkeys(names))


def find_amdsmi_import(source: str) -> ReachableStatement | None:
    """Return the first statement that imports amdsmi when this module is imported."""
    if "amdsmi" not in source:
        return None

    for statement in _parse_statements(source):
        for module in _list_imported_modules(statement.node):
            if module.partition(".")[0] == "amdsmi":
                return statement
    return None


def read_search_order(source: str) -> tuple[str, ...]:
    """Return where a wrapper looks for its library, in order.

    Each location is a key of `_LOCATIONS`, "override", "bundled", or an absolute path.
    """
    code = re.sub(r"(?m)^\s*#.*", "", source)
    if "libamd_smi_python.so" in code:
        return _BUNDLING_ORDER

    mentions = []
    for name, pattern in _LOCATIONS.items():
        for match in re.finditer(pattern, code):
            location = match.group(1) if name == "literal" else name
            mentions.append((match.start(), location))

    locations = [location for _, location in sorted(mentions)]
    return tuple(dict.fromkeys(locations)) or _USUAL_ORDER


def find_soname(source: str) -> str | None:
    """Return the versioned name by which a wrapper asks for its library, if it uses one."""
    match = re.search(r"""["'/](libamd_smi\.so\.\d+)["']""", source)
    return match.group(1) if match else None


def _list_imported_modules(node: ast.stmt) -> list[str]:
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom) and not node.level:
        return [node.module or ""]
    return []


def _read_attribute_name(node: ast.AST) -> str:
    """Return the name that `x.name` or `getattr(x, "name")` looks up, or else nothing."""
    if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load):
        # The wrapper's generator binds what it did not find in the library to a stub of this name.
        return "" if "FIXME_STUB" in ast.dump(node.value) else node.attr

    if isinstance(node, ast.Call) and len(node.args) == 2:
        is_getattr = isinstance(node.func, ast.Name) and node.func.id == "getattr"
        fields = vars(node.args[1])
        name = fields.get("value", fields.get("s"))  # Python 3.7 has `s`
        if is_getattr and isinstance(name, str):
            return name

    return ""


def _parse_statements(source: str) -> Iterator[ReachableStatement]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            module = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise SourceError(str(error)) from None

    return _walk_block(module.body, caught=frozenset(), conditional=False)


def _walk_block(
    body: list[ast.stmt], caught: frozenset[str], conditional: bool
) -> Iterator[ReachableStatement]:
    for node in body:
        if isinstance(node, ast.Try):
            handled = caught.union(*map(_list_caught_exceptions, node.handlers))
            yield from _walk_block(node.body, handled, conditional)
            yield from _walk_block(node.orelse, caught, conditional=True)
            yield from _walk_block(node.finalbody, caught, conditional)
        elif isinstance(node, ast.With):
            suppressed = caught.union(*map(_list_names, node.items))  # as by contextlib.suppress
            yield from _walk_block(node.body, suppressed, conditional)
        elif isinstance(node, (ast.If, ast.For, ast.While)):
            yield from _walk_block(node.body + node.orelse, caught, conditional=True)
        elif not isinstance(node, _DEFINITIONS):
            yield ReachableStatement(node, caught, conditional)


def _list_caught_exceptions(handler: ast.ExceptHandler) -> frozenset[str]:
    if handler.type is None:
        return _CATCH_ALL
    return _list_names(handler.type)


def _list_names(tree: ast.AST) -> frozenset[str]:
    return frozenset(node.id for node in ast.walk(tree) if isinstance(node, ast.Name))
