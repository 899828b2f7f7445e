"""Reads what a simple Python statement does to sys.path, other modules, variables and files."""

from __future__ import annotations

import ast
import re
from typing import Iterator

from envcheck.core.job import events
from envcheck.core.job.events import Event
from envcheck.core.job.path_values import PathEvaluator, name_callee, read_index
from envcheck.core.job.python_commands import find_served_module

# The calls of a source that has none of these words are not looked at.
_MAY_HAVE_EFFECTS = re.compile(
    r"\b(sys|meta_path|path_hooks|addsitedir|__path__|pip|\w*root\w*\(|environ|chdir|setattr|run\()"
)

_PATH_ADDERS = ("sys.path.insert", "sys.path.append", "site.addsitedir")
_HARMLESS_CALLS = ("sys.path.remove", "sys.path.pop", "sys.path.index", "sys.path.copy")
_HOOK_LISTS = ("sys.path", "sys.meta_path", "sys.path_hooks", "__path__")
_COMMAND_RUNNERS = ("system", "run", "call", "check_call", "check_output", "Popen", "main")


class SideEffectReader:
    """Reads the simple statements of one source, in their order."""

    def __init__(self, text: str, paths: PathEvaluator, *, with_writes: bool) -> None:
        self._paths = paths
        self._with_writes = with_writes
        self._with_calls = _MAY_HAVE_EFFECTS.search(text) is not None
        self._imported: dict[str, str] = {}  # what each name of an import stands for

    def note_import(self, statement: ast.Import | ast.ImportFrom) -> None:
        for alias in statement.names:
            if isinstance(statement, ast.ImportFrom):
                self._imported[alias.asname or alias.name] = f"{statement.module}.{alias.name}"
            elif alias.asname:
                self._imported[alias.asname] = alias.name
            else:
                package = alias.name.partition(".")[0]
                self._imported[package] = package

    def read(self, statement: ast.stmt, *, is_conditional: bool) -> Iterator[Event]:
        value = getattr(statement, "value", None)
        plain_value = None if isinstance(statement, ast.AugAssign) else value
        targets = _list_targets(statement)

        for target in targets:
            yield from self._read_assignment(target, None if is_conditional else plain_value)
        if value is None or not (self._with_calls or self._with_writes):
            return

        for node in ast.walk(value):
            if isinstance(node, ast.Call):
                yield from self._read_call(node, is_conditional=is_conditional)

        if self._with_writes and not is_conditional and isinstance(value, ast.Call):
            yield from self._read_write(value)

        for target in targets:
            self._paths.assign(target, plain_value, is_conditional=is_conditional)

    def _name(self, node: ast.expr) -> str:
        """Return a dotted name in full, as "sys.path" for the `path` of `from sys import path`."""
        first, dot, rest = name_callee(node).partition(".")
        return self._imported.get(first, first) + dot + rest

    def _read_assignment(self, target: ast.expr, value: ast.expr | None) -> Iterator[Event]:
        if isinstance(target, ast.Subscript):
            yield from self._read_item_assignment(target, value)
        elif self._name(target) in _HOOK_LISTS:
            yield events.Hook(target.lineno)
        elif isinstance(target, ast.Attribute) and name_callee(target.value) not in ("self", "cls"):
            yield events.Patch(target.attr)

    def _read_item_assignment(
        self, target: ast.Subscript, value: ast.expr | None
    ) -> Iterator[Event]:
        container = self._name(target.value)
        key = read_index(target)

        if container in _HOOK_LISTS:
            yield events.Hook(target.lineno)
        elif container == "os.environ" and isinstance(key, str):
            yield events.SetVariable(key, self._paths.evaluate_text(value) if value else None)
        elif container == "sys.modules" and isinstance(key, str):
            yield events.AddedModule(key)
        elif container == "sys.modules" and "__name__" not in ast.dump(target.slice):
            yield events.Hook(target.lineno)

    def _read_call(self, call: ast.Call, *, is_conditional: bool) -> Iterator[Event]:
        callee = self._name(call.func)
        owner, _, method = callee.rpartition(".")

        if callee in _PATH_ADDERS and call.args:
            directory = self._paths.evaluate_text(call.args[-1])
            if directory is None:
                yield events.Hook(call.lineno)
            else:
                yield events.AddedPath(directory, is_first=method == "insert")
        elif callee == "os.chdir" and call.args:
            yield events.ChangedDirectory(self._paths.change_directory(call.args[0]))
        elif owner == "os.environ":
            for name, value in self._read_new_variables(call, method):
                is_default = method == "setdefault"
                yield events.SetVariable(name, None if is_conditional else value, is_default)
        elif callee == "setattr" and len(call.args) == 3:
            yield events.Patch(self._paths.evaluate_text(call.args[1]) or "")
        elif _may_change_imports(call, callee):
            yield events.Hook(call.lineno)
        elif method == "run" and call.args:
            yield from self._read_server_start(call, owner, is_conditional=is_conditional)

    def _read_new_variables(self, call: ast.Call, method: str) -> Iterator[tuple[str, str | None]]:
        """Yield the variables that a method of `os.environ` changes, each with its value."""
        evaluate = self._paths.evaluate_text

        if method == "setdefault" and len(call.args) == 2:
            name = evaluate(call.args[0])
            if name and not self._paths.has_variable(name):
                yield name, evaluate(call.args[1])

        elif method == "pop" and call.args:
            yield evaluate(call.args[0]) or "", None

        elif method == "update":
            for keyword in call.keywords:
                if keyword.arg:
                    yield keyword.arg, evaluate(keyword.value)

            if call.args and isinstance(call.args[0], ast.Dict):
                for key, value in zip(call.args[0].keys, call.args[0].values):
                    name = evaluate(key) if key else None
                    if name:
                        yield name, evaluate(value)

    def _read_server_start(
        self, call: ast.Call, server: str, *, is_conditional: bool
    ) -> Iterator[Event]:
        """Yield the import that a call such as `uvicorn.run("module:name")` leads to."""
        module, name = find_served_module(server, self._paths.evaluate_text(call.args[0]) or "")
        if not module:
            return

        for keyword in call.keywords:
            if keyword.arg == "app_dir":
                directory = self._paths.evaluate_text(keyword.value)
                yield events.AddedPath(directory or "$", is_first=True)
        yield events.Import(module, (name,), 0, call.lineno, is_conditional)

    def _read_write(self, call: ast.Call) -> Iterator[events.Write]:
        created = self._paths.find_created_path(call)
        if created is not None:
            path, is_directory = created
            yield events.Write(path, call.lineno, is_directory)


def _list_targets(statement: ast.stmt) -> list[ast.expr]:
    if isinstance(statement, ast.Assign):
        return statement.targets
    if isinstance(statement, (ast.AnnAssign, ast.AugAssign)):
        return [statement.target]
    return []


def _may_change_imports(call: ast.Call, callee: str) -> bool:
    owner, _, method = callee.rpartition(".")
    if owner in _HOOK_LISTS:
        return callee not in _HARMLESS_CALLS
    if owner == "sys.modules":
        return method in ("update", "setdefault")
    if method in _COMMAND_RUNNERS:
        return re.search(r"\bpip3?\b", ast.dump(call)) is not None
    return re.fullmatch(r"(set|setup|add)_\w*root", method) is not None
