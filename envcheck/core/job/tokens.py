"""Splits shell text into words and operators.

Comments, here-documents and redirections are dropped, except for the files that are written.
"""

from __future__ import annotations

import re

LITERAL_DOLLAR = "\x01"  # a `$` that was quoted, and so starts no expansion

_BLANK_OR_COMMENT = re.compile(r"(?:[ \t\r]|\\\n)+|#.*")
_OPERATOR = re.compile(r"&&|\|\||;;&?|;&|\([ \t]*\)|[;&|()\n]")
_REDIRECTION = re.compile(r"(?:\d*(<<<|<<-?|>>|[<>]&|>\||[<>](?!\())|&>>?)[ \t]*")
_WRITING_REDIRECTIONS = (">", ">>", ">|", None)  # None stands for &> and &>>
# A group is a substitution, an array or an extended glob, such as $(...), ${...} or =(...).
_GROUP_START = re.compile(r"[$<>=@?*+!]\(|\$\{|`")
_CLOSING_BRACKET = {"(": ")", "{": "}", "`": "`"}
_WORD_SEPARATORS = " \t\r\n;&|()<>"


class Operator(str):
    """An operator. Its type tells it apart from a quoted word of the same text."""


class Unquoted(str):
    """A word without quotes. What is put in for its variables is split at blanks."""


class Output(str):
    """The file that a redirection writes."""


def tokenize(text: str) -> list[str]:
    """Return the words and operators of a script."""
    tokens: list[str] = []
    delimiters: list[str] = []  # of the here-documents that start on the next line

    position = 0
    while position < len(text):
        blank = _BLANK_OR_COMMENT.match(text, position)
        redirection = _REDIRECTION.match(text, position)
        operator = _OPERATOR.match(text, position)

        if blank:
            position = blank.end()
        elif redirection:
            word, position = _read_word(text, redirection.end())
            if redirection.group(1) in ("<<", "<<-"):
                delimiters.append(word)
            elif redirection.group(1) in _WRITING_REDIRECTIONS and word:
                tokens.append(Output(word))
        elif operator:
            tokens.append(Operator(re.sub(r"[ \t]", "", operator.group())))
            position = operator.end()
            while delimiters and operator.group() == "\n":
                position = _skip_here_document(text, position, delimiters.pop(0))
        else:
            start = position
            word, position = _read_word(text, start)
            tokens.append(Unquoted(word) if word == text[start:position] else word)

    return tokens


def skip_group(text: str, position: int) -> int:
    """Return where the group ends whose opening bracket is just before `position`."""
    opening = text[position - 1]
    closing = _CLOSING_BRACKET[opening]
    depth = 1
    in_quotes = False

    while depth and position < len(text):
        char = text[position]
        position += 1

        if char == "\\":
            position += 1
        elif char == '"':
            in_quotes = not in_quotes
        elif in_quotes:
            continue
        elif char == "'":
            position = _skip_single_quoted(text, position)
        elif char == closing:
            depth -= 1
        elif char == opening:
            depth += 1

    return position


def _read_word(text: str, position: int) -> tuple[str, int]:
    """Return a word without its quotes, and where it ends. Substitutions stay as written."""
    word = ""
    in_quotes = False

    while position < len(text):
        char = text[position]
        group_start = _GROUP_START.match(text, position)

        if char == "\\":
            escaped = text[position + 1 : position + 2]
            word += escaped.replace("\n", "").replace("$", LITERAL_DOLLAR)
            position += 2
        elif char == '"':
            in_quotes = not in_quotes
            position += 1
        elif char == "'" and not in_quotes:
            end = _skip_single_quoted(text, position + 1)
            word += text[position + 1 : end - 1].replace("$", LITERAL_DOLLAR)
            position = end
        elif group_start and (char in "$`" or not in_quotes):
            end = skip_group(text, group_start.end())
            word += text[position:end]
            position = end
        elif in_quotes or char not in _WORD_SEPARATORS:
            word += char
            position += 1
        else:
            break

    return word, position


def _skip_here_document(text: str, position: int, delimiter: str) -> int:
    last_line = re.compile(rf"^\t*{re.escape(delimiter)}$", re.MULTILINE)
    match = last_line.search(text, position)
    return match.end() if match else len(text)


def _skip_single_quoted(text: str, position: int) -> int:
    closing_quote = text.find("'", position)
    if closing_quote < 0:
        return len(text)
    return closing_quote + 1
