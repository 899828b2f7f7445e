"""Splits shell text into words and operators. Comments, redirections and here-documents are dropped."""

from __future__ import annotations

import re

LITERAL_DOLLAR = "\x01"  # a `$` that was quoted, and so starts no expansion
_BLANK = re.compile(r"(?:[ \t\r]|\\\n)+|#.*")
_OPERATOR = re.compile(r"&&|\|\||;;&?|;&|\([ \t]*\)|[;&|()\n]")
_REDIRECTION = re.compile(r"(?:\d*(<<<|<<-?|>>|[<>]&|>\||[<>](?!\())|&>>?)[ \t]*")
_OPENING = re.compile(r"[$<>=@?*+!]\(|\$\{|`")
_CLOSING = {"(": ")", "{": "}", "`": "`"}


class Operator(str):
    """Told apart from a quoted word of the same text."""


def tokens(text: str) -> list[str]:
    found: list[str] = []
    documents: list[str] = []  # the end marks of here-documents that start on the next line
    at = 0
    while at < len(text):
        blank, redirection, operator = (
            p.match(text, at) for p in (_BLANK, _REDIRECTION, _OPERATOR)
        )
        if blank:
            at = blank.end()
        elif redirection:
            word, at = _word(text, redirection.end())
            if redirection.group(1) in ("<<", "<<-"):
                documents.append(word)
        elif operator:
            found.append(Operator(re.sub(r"[ \t]", "", operator.group())))
            at = operator.end()
            while documents and operator.group() == "\n":
                at = _after_document(text, at, documents.pop(0))
        else:
            word, at = _word(text, at)
            found.append(word)
    return found


def _after_document(text: str, at: int, mark: str) -> int:
    end = re.compile(rf"^\t*{re.escape(mark)}$", re.MULTILINE).search(text, at)
    return end.end() if end else len(text)


def _word(text: str, at: int) -> tuple[str, int]:
    """A word without its quotes, and where it ends. Substitutions stay as they are written."""
    word, quoted = "", False
    while at < len(text):
        char, opening = text[at], _OPENING.match(text, at)
        if char == "\\":
            word += text[at + 1 : at + 2].replace("\n", "").replace("$", LITERAL_DOLLAR)
            at += 2
        elif char == '"':
            quoted, at = not quoted, at + 1
        elif char == "'" and not quoted:
            end = _after(text, "'", at + 1)
            word, at = word + text[at + 1 : end - 1].replace("$", LITERAL_DOLLAR), end
        elif opening and (char in "$`" or not quoted):
            end = after_group(text, opening.end())
            word, at = word + text[at:end], end
        elif quoted or char not in " \t\r\n;&|()<>":
            word, at = word + char, at + 1
        else:
            break
    return word, at


def _after(text: str, char: str, at: int) -> int:
    return text.find(char, at) + 1 or len(text)


def after_group(text: str, at: int) -> int:
    """The end of the group whose opening bracket is just before `at`."""
    opening = text[at - 1]
    depth, quoted = 1, False
    while depth and at < len(text):
        char, at = text[at], at + 1
        if char == "\\":
            at += 1
        elif char == '"':
            quoted = not quoted
        elif not quoted and char == "'":
            at = _after(text, "'", at)
        elif not quoted:
            depth += -1 if char == _CLOSING[opening] else char == opening
    return at
