"""The limits that `envcheck.core` lives under."""

import ast
import sys

from tests.support.project import CORE


def test_the_core_imports_only_the_standard_library_and_itself():
    nodes = [node for path in CORE for node in ast.walk(ast.parse(path.read_text()))]
    names = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    names |= {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    outside = {name for name in names if name.partition(".")[0] not in sys.stdlib_module_names}
    assert [name for name in outside if not name.startswith("envcheck.core")] == []
