"""Parses a shell script into its simple commands, and works out which of them are reached.

The script is taken to be given a command line as its arguments. Only tests of `$1` and `$#` are
decided, since those are how an entrypoint chooses between its arguments and an application of its
own. Truth has three values, so that `and` is min, `or` is max and `not` is 1 - x.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from envcheck.core.job.tokens import Operator, tokenize

NEVER, MAYBE, ALWAYS = 0.0, 0.5, 1.0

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
_CASE_TERMINATORS = (";;", ";&", ";;&")


class Statement(NamedTuple):
    """A simple command, as it is written."""

    words: list[str]
    reach: float  # whether it is run: NEVER, MAYBE or ALWAYS


class Script:
    """The statements and functions of a script.

    Each `_parse_*` method is given whether the construct is reached. Those that return a value
    return the truth of its exit status.
    """

    def __init__(self, text: str) -> None:
        self.statements: list[Statement] = []
        self.functions: dict[str, list[Statement]] = {}
        self._tokens = tokenize(text)[::-1]  # the next one is last
        self._parse_block(ALWAYS)

    def _is_next(self, *texts: str) -> bool:
        return bool(self._tokens) and self._tokens[-1] in texts

    def _take(self) -> str:
        return self._tokens.pop() if self._tokens else ""

    def _take_words_until(self, end: str) -> list[str]:
        """Return the words before `end`. Operators, and `end` itself, are dropped."""
        words = []
        while self._tokens and not self._is_next(end):
            token = self._take()
            if not isinstance(token, Operator):
                words.append(token)

        self._take()
        return words

    def _parse_block(self, reach: float, *ends: str) -> float:
        """Parse commands up to one of `ends`, and return the truth of the last list of them."""
        truth = MAYBE
        connector = ""

        while self._tokens and not self._is_next(*ends):
            if isinstance(self._tokens[-1], Operator) and not self._is_next("("):
                operator = self._take()
                if operator != "\n":
                    connector = operator
                continue

            if connector == "&&":
                truth = min(truth, self._parse_command(min(reach, truth)))
            elif connector == "||":
                truth = max(truth, self._parse_command(min(reach, 1 - truth)))
            else:
                truth = self._parse_command(reach)
            connector = ""

        return truth

    def _parse_command(self, reach: float) -> float:
        first = self._take()
        if first == "!":
            return 1 - self._parse_command(reach)
        if first == "[[":
            return _evaluate_test(self._take_words_until("]]"))

        if first == "if":
            self._parse_if(reach)
        elif first == "case":
            self._parse_case(reach)
        elif first in ("while", "until", "for", "select"):
            self._parse_loop(first, reach)
        elif first == "{":
            self._parse_block(reach, "}")
            self._take()
        elif first == "(":
            self._parse_block(min(reach, MAYBE), ")")
            self._take()
        elif first == "function":
            self._parse_function(self._take())
        elif self._is_next("()"):
            self._parse_function(first)
        else:
            return self._parse_simple_command(first, reach)

        return MAYBE

    def _parse_simple_command(self, first: str, reach: float) -> float:
        words = [first]
        while self._tokens and not isinstance(self._tokens[-1], Operator):
            words.append(self._take())

        if first == "[":
            return _evaluate_test(words[1:-1])
        if first == "test":
            return _evaluate_test(words[1:])

        if self._is_next("&", "|"):  # it runs in a subshell
            reach = min(reach, MAYBE)
        self.statements.append(Statement(words, reach))
        return ALWAYS if first == "export" else MAYBE

    def _parse_if(self, reach: float) -> None:
        keyword = "if"
        while keyword in ("if", "elif"):
            truth = self._parse_block(reach, "then")
            self._take()

            self._parse_block(min(reach, truth), "elif", "else", "fi")
            reach = min(reach, 1 - truth)
            keyword = self._take()

        if keyword == "else":
            self._parse_block(reach, "fi")
            self._take()

    def _parse_case(self, reach: float) -> None:
        subject = " ".join(self._take_words_until("in"))
        tests_first_argument = re.fullmatch(_FIRST_ARGUMENT, subject)

        while True:
            while self._is_next("\n", *_CASE_TERMINATORS):
                self._take()
            if not self._tokens or self._is_next("esac"):
                break

            patterns = self._take_words_until(")")
            truth = MAYBE
            if tests_first_argument:
                truth = max(map(_evaluate_pattern, patterns), default=MAYBE)

            self._parse_block(min(reach, truth), *_CASE_TERMINATORS, "esac")
            reach = min(reach, 1 - truth)

        self._take()

    def _parse_loop(self, keyword: str, reach: float) -> None:
        if keyword in ("for", "select"):
            self._take_words_until("do")
        else:
            self._parse_block(reach, "do")
            self._take()

        self._parse_block(min(reach, MAYBE), "done")
        self._take()

    def _parse_function(self, name: str) -> None:
        while self._is_next("()", "\n"):
            self._take()

        outer_statements = self.statements
        self.statements = []
        self._parse_command(ALWAYS)

        self.functions[name] = self.statements
        self.statements = outer_statements


def _evaluate_test(words: list[str]) -> float:
    """Return the truth of the condition that `test` or `[` is given."""
    if words[:1] == ["!"]:
        return 1 - _evaluate_test(words[1:])

    condition = " ".join(words)
    if _FALSE_TEST.fullmatch(condition):
        return NEVER
    if _TRUE_TEST.fullmatch(condition):
        return ALWAYS
    return MAYBE


def _evaluate_pattern(pattern: str) -> float:
    """Return whether a pattern of `case` matches the path of a program."""
    if pattern == "*":
        return ALWAYS
    if re.fullmatch(_BARE_NAME, pattern):
        return NEVER
    return MAYBE
