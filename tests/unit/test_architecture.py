"""What keeps the source easy to change. import-linter checks the layers, in `nox -s lint`."""

import ast
import graphlib
import importlib
import re
from pathlib import Path

import envcheck
from envcheck.core.frameworks.registry import FRAMEWORKS
from envcheck.report.schema import report_schema
from envcheck.rules.builtin import RULES, rules_in

PACKAGE = Path(envcheck.__file__).parent


def module_name(path):
    parts = path.relative_to(PACKAGE.parent).with_suffix("").parts
    return ".".join(parts).removesuffix(".__init__")


MODULES = {module_name(path): ast.parse(path.read_text("utf-8")) for path in PACKAGE.rglob("*.py")}


def imports_of(tree):
    """Yield the modules that are imported anywhere in a file, inside functions too."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            submodules = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in MODULES else node.module for name in submodules)


def test_no_import_cycle():
    graph = {name: set(imports_of(tree)) & set(MODULES) for name, tree in MODULES.items()}

    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(MODULES)


def words_in_code(tree):
    """Yield the names, and the strings that are no prose.

    A message or a docstring has a space in it.
    """
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant):
            if isinstance(node.value, str | bytes) and " " not in str(node.value):
                yield str(node.value)
        else:
            yield from (value for _, value in ast.iter_fields(node) if isinstance(value, str))


def framework_names_in(tree):
    packages = "|".join(framework.package for framework in FRAMEWORKS)
    # These are public: the names of rules, and a field of stored facts.
    released = {*RULES, *(name.replace("-", "_") for name in RULES), "triton_links_libcuda"}

    return [
        word
        for word in words_in_code(tree)
        if re.search(packages, word, re.IGNORECASE) and word not in released
    ]


def test_only_a_frameworks_own_modules_name_it():
    own = {"envcheck.core.frameworks.registry", "envcheck.rules.builtin"}
    for framework in FRAMEWORKS:
        own.update([type(framework).__module__, f"envcheck.rules.frameworks.{framework.package}"])

    named = {name: framework_names_in(tree) for name, tree in MODULES.items() if name not in own}

    assert {name: words for name, words in named.items() if words} == {}
    assert framework_names_in(ast.parse('if name == "jax": is_torch = True')) != []


def test_every_rule_is_registered():
    modules = [
        importlib.import_module(name) for name in MODULES if name.startswith("envcheck.rules.")
    ]

    assert {rule.name for module in modules for rule in rules_in(module)} == set(RULES)


def test_the_schema_keeps_the_definition_names_of_the_release():
    released = Path(__file__).with_name("definition-names.txt").read_text("utf-8").split()

    assert set(released) - set(report_schema()["definitions"]) == set()
