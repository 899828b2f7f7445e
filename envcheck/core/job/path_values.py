"""Works out the paths that Python code builds from `__file__`, literals and variables."""

from __future__ import annotations

import ast
import posixpath
from typing import Mapping

_MAX_PATH = 4096

# The functions and methods that return their first operand, as far as its place goes
_IDENTITIES = ("str", "fspath", "normpath", "as_posix")
_ABSOLUTE = ("abspath", "realpath", "resolve", "absolute")
_JOINS = ("join", "joinpath", "Path", "PurePath", "PosixPath")
_PATH_METHODS = ("as_posix", "resolve", "absolute", "joinpath", "expanduser")
_VARIABLE_GETTERS = ("os.getenv", "os.environ.get")
_FILE_HANDLERS = ("FileHandler", "RotatingFileHandler", "TimedRotatingFileHandler")


def name_callee(node: ast.expr) -> str:
    """Return a dotted name such as "os.path.join". A part that is no name is left empty."""
    if isinstance(node, ast.Name):
        return node.id
    if isinstance(node, ast.Attribute):
        return f"{name_callee(node.value)}.{node.attr}"
    return ""


class PathEvaluator:
    """Evaluates expressions of one source file. A value that cannot be told is None."""

    def __init__(self, file: str, workdir: str, env: Mapping[str, str]) -> None:
        self._workdir = workdir
        self._env = env
        self._names: dict[str, str | None] = {"__file__": file}

    def assign(
        self, target: ast.expr, value: ast.expr | None, *, is_conditional: bool = False
    ) -> None:
        if not isinstance(target, ast.Name):
            return

        text = self.evaluate_text(value) if value is not None else None
        may_keep_other_value = is_conditional and self._names.get(target.id, text) != text
        self._names[target.id] = None if may_keep_other_value else text

    def evaluate(self, node: ast.expr) -> str | None:
        """Return the absolute path that an expression stands for."""
        text = self.evaluate_text(node)
        return None if text is None else self._make_absolute(text)

    def change_directory(self, node: ast.expr) -> str:
        """Move to the directory that an expression stands for, and return that."""
        self._workdir = self.evaluate(node) or "/$PWD"
        return self._workdir

    def has_variable(self, name: str) -> bool:
        return name in self._env

    def find_created_path(self, call: ast.Call) -> tuple[str, bool] | None:
        """Return the path that a call creates, and whether that is a directory."""
        callee = name_callee(call.func)
        method = callee.rpartition(".")[2]
        keywords = {keyword.arg: keyword.value for keyword in call.keywords}

        operand = call.args[0] if call.args else None
        if method == "mkdir" and callee != "os.mkdir" and isinstance(call.func, ast.Attribute):
            operand = call.func.value
        elif callee == "logging.basicConfig":
            operand = keywords.get("filename")
        elif callee == "open":
            mode = self.evaluate_text(call.args[1]) if len(call.args) > 1 else None
            if not mode or mode[0] not in "wax":
                return None
        elif callee not in ("os.mkdir", "os.makedirs") and method not in _FILE_HANDLERS:
            return None

        path = self.evaluate(operand) if operand else None
        return (path, method in ("mkdir", "makedirs")) if path else None

    def _make_absolute(self, text: str) -> str:
        return posixpath.normpath(posixpath.join(self._workdir, text))

    def evaluate_text(self, node: ast.expr) -> str | None:
        """Return the string that an expression stands for."""
        text = self._evaluate_unbounded(node)
        return text if text is not None and len(text) <= _MAX_PATH else None

    def _evaluate_unbounded(self, node: ast.expr) -> str | None:
        if isinstance(node, ast.Name):
            return self._names.get(node.id)
        if isinstance(node, ast.Call):
            return self._evaluate_call(node)
        if isinstance(node, ast.BinOp):
            return self._evaluate_operation(node)
        if isinstance(node, ast.Subscript):
            return self._evaluate_ancestor(node)

        if isinstance(node, ast.Attribute):
            if node.attr == "pardir":
                return ".."
            path = self.evaluate_text(node.value) if node.attr == "parent" else None
            return None if path is None else posixpath.dirname(path)

        literal = _read_literal(node)
        return literal if isinstance(literal, str) else None

    def _evaluate_operation(self, node: ast.BinOp) -> str | None:
        left = self.evaluate_text(node.left)
        right = self.evaluate_text(node.right)
        if left is None or right is None:
            return None

        if isinstance(node.op, ast.Div):
            return posixpath.join(left, right)
        return left + right if isinstance(node.op, ast.Add) else None

    def _evaluate_ancestor(self, node: ast.Subscript) -> str | None:
        """Evaluate `path.parents[index]`."""
        parents = node.value
        if not isinstance(parents, ast.Attribute) or parents.attr != "parents":
            return None

        path = self.evaluate_text(parents.value)
        index = read_index(node)
        if path is None or not isinstance(index, int) or not 0 <= index < path.count("/"):
            return None
        return posixpath.normpath(path + "/.." * (index + 1))

    def _evaluate_call(self, call: ast.Call) -> str | None:
        callee = name_callee(call.func)
        method = callee.rpartition(".")[2]
        if method in ("getcwd", "cwd"):
            return self._workdir
        if callee.endswith("Path.home"):
            return self._env.get("HOME")

        nodes = list(call.args)
        is_path_method = method in _PATH_METHODS and not callee.endswith("path.expanduser")
        if is_path_method and isinstance(call.func, ast.Attribute):
            nodes.insert(0, call.func.value)
        if method == "join" and not callee.endswith(("path.join", "osp.join")):
            return None

        operands = [text for text in map(self.evaluate_text, nodes) if text is not None]
        if not operands or len(operands) < len(nodes):
            return None
        if callee in _VARIABLE_GETTERS:
            return self._env.get(operands[0], operands[1] if len(operands) > 1 else None)
        return self._apply_function(method, operands)

    def _apply_function(self, name: str, operands: list[str]) -> str | None:
        path = operands[0]
        if name in _JOINS:
            return posixpath.join(*operands)
        if name == "dirname":
            return posixpath.dirname(path)
        if name in _ABSOLUTE:
            return self._make_absolute(path)
        if name == "expanduser" and path.startswith("~/") and "HOME" in self._env:
            return self._env["HOME"] + path[1:]
        return path if name in _IDENTITIES else None


def read_index(node: ast.Subscript) -> object:
    """Return the literal between a subscript's brackets, or None."""
    index: ast.AST = node.slice
    if type(index).__name__ == "Index":  # before Python 3.9
        index = vars(index)["value"]
    return _read_literal(index)


def _read_literal(node: ast.AST) -> object:
    # Python 3.7 has Str and Num where later ones have Constant.
    field = {"Constant": "value", "Str": "s", "Num": "n"}.get(type(node).__name__)
    return getattr(node, field) if field else None
