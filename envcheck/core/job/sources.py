"""Reads what a Python source file does when it is imported. Nothing is run."""

from __future__ import annotations

import ast
import re
import warnings
from typing import Iterator, NamedTuple, Sequence, Union

from envcheck.core.job.path_values import PathEvaluator, name_callee, read_index

# The patterns say which sources are worth a closer look.
_MAY_CHANGE_IMPORTS = re.compile(
    r"\b(sys\s*\.\s*(path|modules)|meta_path|path_hooks|addsitedir|__path__|pip|\w*root\w*\()"
)
# With these, a source may run code that its imports do not show.
_RUNS_OTHER_CODE = re.compile(
    r"\b(import_module|__import__|spec_from_file_location|runpy|load_entry_point|entry_points"
    r"|subprocess|os\.(system|popen|exec\w+|spawn\w+)|instantiate)\b|(?<![.\w])exec\("
)
# With these, a module may have names that its text does not show.
_MAKES_NAMES = re.compile(r"import\s*\*|__getattr__|globals\(|locals\(|vars\(|setattr|sys\.modules")

_STRING_OR_COMMENT = re.compile(r'""".*?"""|\'\'\'.*?\'\'\'|#[^\n]*', re.DOTALL)
_IMPORT_LINE = re.compile(r"^([ \t]*)((?:from +[\w.]+ +)?import +(?:\([^()]*\)|[^\n;]+))", re.M)

_PATH_ADDERS = ("sys.path.insert", "sys.path.append", "site.addsitedir", "addsitedir")
_HARMLESS_CALLS = ("sys.path.remove", "sys.path.pop", "sys.path.index", "sys.path.copy")
_HOOK_LISTS = ("sys.path", "sys.meta_path", "sys.path_hooks", "__path__")
_COMMAND_RUNNERS = ("system", "run", "call", "check_call", "check_output", "Popen", "main")


class Import(NamedTuple):
    """An import statement, for one module."""

    module: str  # empty in `from . import name`
    names: tuple[str, ...]  # those after `from module import`
    level: int  # the number of leading dots
    line: int
    is_conditional: bool


class AddedPath(NamedTuple):
    """A directory that is put on sys.path."""

    directory: str
    is_first: bool


class AddedModule(NamedTuple):
    """A module that is put into sys.modules."""

    name: str


class Hook(NamedTuple):
    """A statement after which any module may be importable."""

    line: int


class Write(NamedTuple):
    """A file or directory that is created without condition."""

    path: str
    line: int
    is_directory: bool


Event = Union[Import, AddedPath, AddedModule, Hook, Write]


class Source(NamedTuple):
    events: list[Event]  # in their order
    runs_other_code: bool
    error: str = ""  # why it does not parse. Its imports are then found by a pattern
    is_invalid: bool = False  # the error is one of syntax, and no limit of the parser


def read_source(data: bytes, paths: PathEvaluator, *, is_main: bool, with_writes: bool) -> Source:
    """Return what a source does. `is_main` says whether its name is "__main__"."""
    text = data.decode("utf-8", "replace")
    runs_other_code = _RUNS_OTHER_CODE.search(text) is not None

    try:
        tree = _parse(data)
    except SyntaxError as error:
        reason = f"{error.msg} on line {error.lineno or 1}"
        is_invalid = "too many" not in reason
        return Source(list(_search_imports(text)), runs_other_code, reason, is_invalid=is_invalid)
    except (ValueError, RecursionError, MemoryError) as error:
        return Source(list(_search_imports(text)), runs_other_code, type(error).__name__)

    reader = _StatementReader(
        paths,
        is_main=is_main,
        with_writes=with_writes,
        with_hooks=_MAY_CHANGE_IMPORTS.search(text) is not None,
    )
    try:
        return Source(list(reader.read_block(tree.body, is_conditional=False)), runs_other_code)
    except RecursionError as error:
        return Source(list(_search_imports(text)), runs_other_code, type(error).__name__)


def may_define(text: str, name: str) -> bool:
    """Return whether a module of this source may have an attribute."""
    return re.search(rf"\b{re.escape(name)}\b", text) is not None or bool(_MAKES_NAMES.search(text))


def strip_comments(text: str) -> str:
    """Return a source without its comments and docstrings. Its lines keep their numbers."""
    return _STRING_OR_COMMENT.sub(lambda match: "\n" * match.group().count("\n"), text)


def _parse(source: bytes | str) -> ast.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # such as that of an invalid escape sequence
        return ast.parse(source)


def _search_imports(text: str) -> Iterator[Event]:
    """Yield the imports of a source that does not parse. An indented one is conditional."""
    code = strip_comments(text)

    line = 1
    position = 0
    for match in _IMPORT_LINE.finditer(code):
        line += code.count("\n", position, match.start())
        position = match.start()
        try:
            (statement,) = _parse(match[2]).body
        except (SyntaxError, ValueError):
            continue

        statement.lineno = line
        yield from _list_imports(statement, is_conditional=bool(match[1]))


def _list_imports(statement: ast.stmt, *, is_conditional: bool) -> Iterator[Import]:
    if isinstance(statement, ast.Import):
        for alias in statement.names:
            yield Import(alias.name, (), 0, statement.lineno, is_conditional)

    elif isinstance(statement, ast.ImportFrom):
        names = tuple(alias.name for alias in statement.names if alias.name != "*")
        module = statement.module or ""
        yield Import(module, names, statement.level, statement.lineno, is_conditional)


class _StatementReader:
    def __init__(
        self, paths: PathEvaluator, *, is_main: bool, with_writes: bool, with_hooks: bool
    ) -> None:
        self._paths = paths
        self._is_main = is_main
        self._with_writes = with_writes
        self._with_hooks = with_hooks

    def read_block(self, block: Sequence[ast.stmt], *, is_conditional: bool) -> Iterator[Event]:
        for statement in block:
            if isinstance(statement, (ast.Import, ast.ImportFrom)):
                yield from _list_imports(statement, is_conditional=is_conditional)
            elif hasattr(statement, "body") or hasattr(statement, "cases"):
                yield from self._read_compound(statement, is_conditional=is_conditional)
            elif self._with_hooks or self._with_writes:
                yield from self._read_simple(statement, is_conditional=is_conditional)

            if _ends_program(statement):
                is_conditional = True

    def _read_compound(self, statement: ast.stmt, *, is_conditional: bool) -> Iterator[Event]:
        always_runs = isinstance(statement, ast.ClassDef)
        if isinstance(statement, ast.If):
            always_runs = self._is_main and _tests_for_main(statement.test)
        if isinstance(statement, (ast.For, ast.AsyncFor)):
            self._paths.assign(statement.target, None)

        body = getattr(statement, "body", ())
        yield from self.read_block(body, is_conditional=is_conditional or not always_runs)

        for clause in (*getattr(statement, "handlers", ()), *getattr(statement, "cases", ())):
            yield from self.read_block(clause.body, is_conditional=True)
        for name in ("orelse", "finalbody"):
            yield from self.read_block(getattr(statement, name, ()), is_conditional=True)

    def _read_simple(self, statement: ast.stmt, *, is_conditional: bool) -> Iterator[Event]:
        value = getattr(statement, "value", None)
        calls = [node for node in ast.walk(value) if isinstance(node, ast.Call)] if value else []

        if self._with_hooks:
            for target in _list_targets(statement):
                yield from _read_assignment_target(target)
            for call in calls:
                yield from self._read_import_change(call)

        if self._with_writes and not is_conditional and isinstance(value, ast.Call):
            yield from self._read_write(value)

        for target in _list_targets(statement):
            is_plain = not isinstance(statement, ast.AugAssign)
            self._paths.assign(target, value if is_plain else None, is_conditional=is_conditional)

    def _read_import_change(self, call: ast.Call) -> Iterator[Event]:
        callee = name_callee(call.func)
        owner, _, method = callee.rpartition(".")

        if callee in _PATH_ADDERS and call.args:
            directory = self._paths.evaluate(call.args[-1])
            if directory is None:
                yield Hook(call.lineno)
            else:
                yield AddedPath(directory, is_first=method == "insert")
        elif (
            (owner in _HOOK_LISTS and callee not in _HARMLESS_CALLS)
            or (owner == "sys.modules" and method in ("update", "setdefault"))
            or (method in _COMMAND_RUNNERS and re.search(r"\bpip3?\b", ast.dump(call)))
            or re.fullmatch(r"(set|setup|add)_\w*root", method)
        ):
            yield Hook(call.lineno)

    def _read_write(self, call: ast.Call) -> Iterator[Write]:
        created = self._paths.find_created_path(call)
        if created is not None:
            path, is_directory = created
            yield Write(path, call.lineno, is_directory)


def _list_targets(statement: ast.stmt) -> list[ast.expr]:
    if isinstance(statement, ast.Assign):
        return statement.targets
    if isinstance(statement, (ast.AnnAssign, ast.AugAssign)):
        return [statement.target]
    return []


def _read_assignment_target(target: ast.expr) -> Iterator[Event]:
    container = target.value if isinstance(target, ast.Subscript) else target
    name = name_callee(container)

    if name in _HOOK_LISTS:
        yield Hook(target.lineno)
    elif name == "sys.modules" and isinstance(target, ast.Subscript):
        key = read_index(target)
        if isinstance(key, str):
            yield AddedModule(key)
        elif "__name__" not in ast.dump(target.slice):
            yield Hook(target.lineno)


def _tests_for_main(test: ast.expr) -> bool:
    """Return whether a condition is `__name__ == "__main__"`."""
    if not isinstance(test, ast.Compare) or not isinstance(test.ops[0], ast.Eq):
        return False

    text = ast.dump(test)
    return "'__name__'" in text and "'__main__'" in text


def _ends_program(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
        return name_callee(statement.value.func) in ("sys.exit", "exit", "quit", "os._exit")
    return isinstance(statement, ast.Raise)
