"""The simple commands of a shell script, and whether each is reached when its arguments are a command line.

Only tests of `$1` and `$#` are decided, since those are how an entrypoint chooses between its arguments and
an application of its own. Truth has three values, so that `and` is min, `or` is max and `not` is 1 - x.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from envcheck.core.job.tokens import Operator, tokens

NEVER, MAYBE, ALWAYS = 0.0, 0.5, 1.0
_FIRST = r"\$(?:[1@*]|\{[1@*](?::?-)?\})"
_NAME = r"(?:[\w.-]+\*?)?"  # cannot match a path
_FALSE = re.compile(
    rf"\$# (?:(?:-eq|==?|-le) 0|-lt 1)|-z {_FIRST}|{_FIRST} ==? {_NAME}"
    rf"|\$\{{1#-+\}} != {_FIRST}|\$\{{1:0:1\}} ==? -|-z \$\((?:command -v|which) \"?{_FIRST}\"?\)"
)
_TRUE = re.compile(rf"\$# (?:(?:-ne|!=|-gt) 0|-ge 1)|(?:-n )?{_FIRST}|{_FIRST} != {_NAME}")


class Statement(NamedTuple):
    words: list[str]
    reach: float


class Script:
    def __init__(self, text: str) -> None:
        self.statements: list[Statement] = []
        self.functions: dict[str, list[Statement]] = {}
        self._tokens = tokens(text)[::-1]
        self._block(ALWAYS)

    def _next_is(self, *texts: str) -> bool:
        return bool(self._tokens) and self._tokens[-1] in texts

    def _take(self) -> str:
        return self._tokens.pop() if self._tokens else ""

    def _until(self, *ends: str) -> list[str]:
        """The words before one of `ends`, which is dropped."""
        found = []
        while self._tokens and not self._next_is(*ends):
            found.append(self._take())
        self._take()
        return [token for token in found if not isinstance(token, Operator)]

    def _block(self, reach: float, *ends: str) -> float:
        """Read up to one of `ends`. Returns the truth of the last list."""
        truth, joint = MAYBE, ""
        while self._tokens and not self._next_is(*ends):
            if isinstance(self._tokens[-1], Operator) and not self._next_is("("):
                operator = self._take()
                joint = joint if operator == "\n" else operator
                continue
            if joint == "&&":
                truth = min(truth, self._command(min(reach, truth)))
            elif joint == "||":
                truth = max(truth, self._command(min(reach, 1 - truth)))
            else:
                truth = self._command(reach)
            joint = ""
        return truth

    def _command(self, reach: float) -> float:
        first = self._take()
        if first == "!":
            return 1 - self._command(reach)
        if first == "[[":
            return _test(self._until("]]"))
        if first == "if":
            self._if(reach)
        elif first == "case":
            self._case(reach)
        elif first in ("while", "until", "for", "select"):
            self._loop(first, reach)
        elif first in ("{", "("):
            self._block(reach if first == "{" else min(reach, MAYBE), "}" if first == "{" else ")")
            self._take()
        elif first == "function" or self._next_is("()"):
            self._function(self._take() if first == "function" else first)
        else:
            return self._simple(first, reach)
        return MAYBE

    def _simple(self, first: str, reach: float) -> float:
        words = [first]
        while self._tokens and not isinstance(self._tokens[-1], Operator):
            words.append(self._take())
        if first in ("[", "test"):
            return _test(words[1:-1] if first == "[" else words[1:])
        self.statements.append(
            Statement(words, min(reach, MAYBE) if self._next_is("&", "|") else reach)
        )
        return ALWAYS if first == "export" else MAYBE

    def _if(self, reach: float) -> None:
        keyword = "if"
        while keyword in ("if", "elif"):
            truth = self._block(reach, "then")
            self._take()
            self._block(min(reach, truth), "elif", "else", "fi")
            reach, keyword = min(reach, 1 - truth), self._take()
        if keyword == "else":
            self._block(reach, "fi")
            self._take()

    def _case(self, reach: float) -> None:
        on_first = re.fullmatch(_FIRST, " ".join(self._until("in")))
        while True:
            while self._next_is("\n", ";;", ";&", ";;&"):
                self._take()
            if not self._tokens or self._next_is("esac"):
                break
            patterns = self._until(")")
            truth = max(map(_matches_a_path, patterns), default=MAYBE) if on_first else MAYBE
            self._block(min(reach, truth), ";;", ";&", ";;&", "esac")
            reach = min(reach, 1 - truth)
        self._take()

    def _loop(self, keyword: str, reach: float) -> None:
        if keyword in ("for", "select"):
            self._until("do")
        else:
            self._block(reach, "do")
            self._take()
        self._block(min(reach, MAYBE), "done")
        self._take()

    def _function(self, name: str) -> None:
        while self._next_is("()", "\n"):
            self._take()
        outer, self.statements = self.statements, []
        self._command(ALWAYS)
        self.functions[name], self.statements = self.statements, outer


def _test(words: list[str]) -> float:
    if words[:1] == ["!"]:
        return 1 - _test(words[1:])
    text = " ".join(words)
    return NEVER if _FALSE.fullmatch(text) else ALWAYS if _TRUE.fullmatch(text) else MAYBE


def _matches_a_path(pattern: str) -> float:
    return ALWAYS if pattern == "*" else NEVER if re.fullmatch(_NAME, pattern) else MAYBE
