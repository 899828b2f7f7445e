"""Decides the conditions of a shell script, as far as they can be told without running it.

Truth has three values, so that `and` is min, `or` is max and `not` is 1 - x.
"""

from __future__ import annotations

import operator
import re
from fnmatch import fnmatchcase
from typing import Callable

from envcheck.core.job.expansion import is_known

NEVER, MAYBE, ALWAYS = 0.0, 0.5, 1.0

# Given an option of `test` such as -f, and its operand, it returns the truth of that test.
UnaryTest = Callable[[str, str], float]

_FIRST_ARGUMENT = r"\$(?:[1@*]|\{[1@*](?::?-)?\})"
_BARE_NAME = r"(?:[\w.-]+\*?)?"  # a word or pattern that cannot match a path

# The tests that fail, and those that succeed, when the first argument is the path of a program
_FALSE_TEST = re.compile(
    r"\$# (?:(?:-eq|==?|-le) 0|-lt 1)"
    rf"|-z {_FIRST_ARGUMENT}"
    rf"|{_FIRST_ARGUMENT} ==? {_BARE_NAME}"
    rf"|\$\{{1#-+\}} != {_FIRST_ARGUMENT}"
    r"|\$\{1:0:1\} ==? -"
    rf"|-z \$\((?:command -v|which) \"?{_FIRST_ARGUMENT}\"?\)"
)
_TRUE_TEST = re.compile(
    r"\$# (?:(?:-ne|!=|-gt) 0|-ge 1)"
    rf"|(?:-n )?{_FIRST_ARGUMENT}"
    rf"|{_FIRST_ARGUMENT} != {_BARE_NAME}"
)

_COMPARISONS = {
    f"-{name}": getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")
}
_INTEGER = re.compile(r"-?[0-9]{1,18}")
_MAX_WILDCARDS = 4  # matching takes exponential time in old Pythons


def as_truth(is_true: bool) -> float:
    return ALWAYS if is_true else NEVER


def decide_test_for_any_program(words: list[str]) -> float:
    """Return the truth of a test, as it is written, if the script is given some program to run.

    Only tests of `$1` and `$#` are decided, since those are how an entrypoint chooses between its
    arguments and an application of its own.
    """
    if words[:1] == ["!"]:
        return 1 - decide_test_for_any_program(words[1:])

    condition = " ".join(words)
    if _FALSE_TEST.fullmatch(condition):
        return NEVER
    if _TRUE_TEST.fullmatch(condition):
        return ALWAYS
    return MAYBE


def decide_pattern_for_any_program(subject: str, pattern: str) -> float:
    """Return whether a pattern of `case` matches, if the script is given some program to run."""
    if not re.fullmatch(_FIRST_ARGUMENT, subject):
        return MAYBE
    if pattern == "*":
        return ALWAYS
    if re.fullmatch(_BARE_NAME, pattern):
        return NEVER
    return MAYBE


def decide_test(words: list[str], unary_test: UnaryTest) -> float:
    """Return the truth of a test whose words have been expanded."""
    if "(" in words:
        return MAYBE

    for connectors, combine in ((("||", "-o"), max), (("&&", "-a"), min)):
        for index, word in enumerate(words):
            if word in connectors and 0 < index < len(words) - 1:
                left = decide_test(words[:index], unary_test)
                right = decide_test(words[index + 1 :], unary_test)
                return combine(left, right)

    if len(words) > 1 and words[0] == "!":
        return 1 - decide_test(words[1:], unary_test)
    if not all(map(is_known, words)):
        return MAYBE
    return _decide_simple_test(words, unary_test)


def decide_pattern(subject: str, pattern: str) -> float:
    """Return whether an expanded word matches a pattern."""
    if pattern == "*":
        return ALWAYS

    is_plain_pattern = "(" not in pattern and pattern.count("*") <= _MAX_WILDCARDS
    if not is_plain_pattern or not is_known(subject + pattern):
        return MAYBE
    return as_truth(fnmatchcase(subject, pattern))


def _decide_simple_test(words: list[str], unary_test: UnaryTest) -> float:
    if len(words) == 1:
        return as_truth(words[0] != "")
    if len(words) == 3:
        return _compare(*words)
    if len(words) != 2:
        return MAYBE

    option, operand = words
    if option == "-n":
        return as_truth(operand != "")
    if option == "-z":
        return as_truth(operand == "")
    return unary_test(option, operand)


def _compare(left: str, comparison: str, right: str) -> float:
    if comparison in ("=", "=="):
        return decide_pattern(left, right)
    if comparison == "!=":
        return 1 - decide_pattern(left, right)

    if comparison in _COMPARISONS and _INTEGER.fullmatch(left) and _INTEGER.fullmatch(right):
        return as_truth(_COMPARISONS[comparison](int(left), int(right)))
    return MAYBE
