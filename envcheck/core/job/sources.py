"""Reads what a Python source file does when it is imported. Nothing is run."""

from __future__ import annotations

import ast
import re
import warnings
from typing import Iterator, NamedTuple, Sequence

from envcheck.core.job.events import Event, Import
from envcheck.core.job.path_values import PathEvaluator, name_callee
from envcheck.core.job.side_effects import SideEffectReader

# With these, a source may run code that its imports do not show.
_RUNS_OTHER_CODE = re.compile(
    r"\b(import_module|__import__|spec_from_file_location|runpy|load_entry_point|entry_points"
    r"|subprocess|os\.(system|popen|exec\w+|spawn\w+)|instantiate)\b|(?<![.\w])exec\("
)
# With these, a module may have names that its text does not show.
_MAKES_NAMES = re.compile(
    r"import\s*\*|__getattr__|globals\(|locals\(|vars\(|setattr|sys\.modules|exec\(|_convert_"
)

_STRING_OR_COMMENT = re.compile(r'""".*?"""|\'\'\'.*?\'\'\'|#[^\n]*', re.DOTALL)
_IMPORT_LINE = re.compile(r"^([ \t]*)((?:from +[\w.]+ +)?import +(?:\([^()]*\)|[^\n;]+))", re.M)

# A string such as "app.tasks", "worker:app" or "pages/train.py"
_NAME_OF_CODE = re.compile(r"""["'](\w[\w.]*[.:]\w+|[\w./-]+\.py)["']""")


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

    effects = SideEffectReader(text, paths, with_writes=with_writes)
    reader = _StatementReader(paths, effects, is_main=is_main)
    try:
        return Source(list(reader.read_block(tree.body, is_conditional=False)), runs_other_code)
    except RecursionError as error:
        return Source(list(_search_imports(text)), runs_other_code, type(error).__name__)


def list_names_of_code(data: bytes) -> list[str]:
    """Return the strings of a source that may name a module or a script."""
    names = _NAME_OF_CODE.findall(data.decode("utf-8", "replace"))
    return list(dict.fromkeys(name.partition(":")[0] for name in names))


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
    def __init__(self, paths: PathEvaluator, effects: SideEffectReader, *, is_main: bool) -> None:
        self._paths = paths
        self._effects = effects
        self._is_main = is_main

    def read_block(self, block: Sequence[ast.stmt], *, is_conditional: bool) -> Iterator[Event]:
        for statement in block:
            if isinstance(statement, (ast.Import, ast.ImportFrom)):
                self._effects.note_import(statement)
                yield from _list_imports(statement, is_conditional=is_conditional)
            elif hasattr(statement, "body") or hasattr(statement, "cases"):
                yield from self._read_compound(statement, is_conditional=is_conditional)
            else:
                yield from self._effects.read(statement, is_conditional=is_conditional)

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
