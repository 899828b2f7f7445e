"""Expands the words of a script. Whatever cannot be known without running it keeps its `$`."""

from __future__ import annotations

import posixpath
import re
from dataclasses import dataclass
from fnmatch import fnmatchcase

from envcheck.core.job.accounts import try_find_account
from envcheck.core.job.scope import Scope
from envcheck.core.job.tokens import LITERAL_DOLLAR, Operator, Unquoted, skip_group, tokenize

MAX_EXPANSION = 16 << 20  # characters put in, over all lines: `A=$A$A` doubles each time
UNKNOWN_ARGUMENTS = "$@"  # in a list of arguments, it stands for any number of them

_WORD_OVERHEAD = 64  # an empty word takes memory too
_MAX_TRIMMED_LENGTH = 1000

_ALL_ARGUMENTS = re.compile(r"\$[@*]|\$\{[@*](?::?-(?P<default>[^}]*))?\}|\$\{1\+\"?\$@\"?\}")
_LATER_ARGUMENTS = re.compile(r"\$\{[@*]:([1-9])\}")
_ARRAY = re.compile(r"\$\{(\w+)\[[@*]\]\}")
_EXPANSION_START = re.compile(r"\$(?:[({]|(?P<name>[A-Za-z_]\w*|[0-9#@*]))")
_BRACED_VARIABLE = re.compile(
    r"(?P<name>\w+|[#@*])(?:\[0\])?(?:(?P<operator>:?[-=+?]|##?|%%?|:0:)(?P<word>.*))?", re.DOTALL
)
_ASSIGNMENT_START = re.compile(r"[A-Za-z_]\w*\+?=")
# A shell sets these itself, and so do engines and schedulers.
_SET_AT_RUN_TIME = re.compile(r"BASH\w*|HOME|HOSTNAME|PPID|RANDOM|SECONDS|SHELL|SHLVL|TERM")


class ExpansionTooLarge(Exception):
    """A script expands past MAX_EXPANSION."""


@dataclass
class Parameters:
    """The positional parameters of a script or a function."""

    argv0: str
    arguments: list[str]
    file: str = ""  # BASH_SOURCE


def is_known(text: str) -> bool:
    """Return whether an expanded text is the one that the script would really have."""
    return "$" not in text and "`" not in text


class Expander:
    """Puts in what is known of variables, arguments and a few substitutions.

    Its methods raise ExpansionTooLarge.
    """

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._budget = MAX_EXPANSION

    def expand_words(self, words: list[str], parameters: Parameters) -> list[str]:
        """Return a command's words. An unset variable stays, since a job may be given it."""
        expanded: list[str] = []
        for word in words:
            elements = self._expand_list(word, parameters)
            if elements is not None:
                expanded += map(self._charge, elements)
            elif _ASSIGNMENT_START.match(word):
                expanded.append(self._expand_assignment(word, parameters))
            else:
                text = self.expand_word(word, parameters)
                is_split = isinstance(word, Unquoted) and is_known(text)
                expanded += text.split() if is_split else [text]

        return expanded

    def expand_word(self, word: str, parameters: Parameters, *, drop_unset: bool = False) -> str:
        """Return one word, which is not split."""
        if word == "~" or word.startswith("~/"):
            word = "${HOME}" + word[1:]

        pieces = []
        position = 0
        while True:
            start = _EXPANSION_START.search(word, position)
            if start is None:
                break

            value, end = self._expand_at(start, parameters, drop_unset=drop_unset)
            pieces += [word[position : start.start()], self._charge(value)]
            position = end

        pieces.append(word[position:])
        return "".join(pieces).replace(LITERAL_DOLLAR, "$")

    def _expand_list(self, word: str, parameters: Parameters) -> list[str] | None:
        """Return the elements of "$@" or of an array, or None for any other word."""
        all_arguments = _ALL_ARGUMENTS.fullmatch(word)
        if all_arguments:
            default = all_arguments["default"]
            if default and not parameters.arguments:
                return self.expand_words(tokenize(default), parameters)
            return parameters.arguments

        later_arguments = _LATER_ARGUMENTS.fullmatch(word)
        if later_arguments and UNKNOWN_ARGUMENTS not in parameters.arguments:
            return parameters.arguments[int(later_arguments[1]) - 1 :]

        array = _ARRAY.fullmatch(word)
        return self._scope.state.arrays.get(array[1]) if array else None

    def _expand_assignment(self, word: str, parameters: Parameters) -> str:
        name, _, value = word.partition("=")
        if value.startswith("("):  # an array, whose elements are expanded when it is assigned
            return word

        # As in PYTHONPATH=/app:$PYTHONPATH
        is_search_path = name.rstrip("+").endswith(("PATH", "PRELOAD"))
        return f"{name}={self.expand_word(value, parameters, drop_unset=is_search_path)}"

    def _expand_at(
        self, start: re.Match[str], parameters: Parameters, *, drop_unset: bool
    ) -> tuple[str, int]:
        """Return the value of the expansion that starts at a match, and where that ends."""
        if start["name"]:
            return self._expand_variable(start["name"], parameters, drop_unset), start.end()

        end = skip_group(start.string, start.end())
        inner = start.string[start.end() : end - 1]
        if start.group() == "${":
            return self._expand_braces(inner, parameters, drop_unset), end

        output = self._predict_output(inner, parameters)
        if output is None:
            return "$(", start.end()  # the variables in it are still put in
        return output, end

    def _expand_variable(self, name: str, parameters: Parameters, drop_unset: bool) -> str:
        value = self._look_up(name, parameters)
        if value is not None:
            return value
        return "" if drop_unset else f"${name}"

    def _expand_braces(self, text: str, parameters: Parameters, drop_unset: bool) -> str:
        unknown = f"${{{text}}}"
        match = _BRACED_VARIABLE.fullmatch(text)
        if match is None:
            return unknown

        name, operator, word = match.groups()
        if not operator or operator.endswith("?"):
            return self._expand_variable(name, parameters, drop_unset)

        value = self._look_up(name, parameters)
        if value is not None and not is_known(value):
            return value if operator[-1] in "-=" else unknown

        word = self.expand_word(re.sub("[\"']", "", word), parameters, drop_unset=drop_unset)
        is_set = bool(value) if operator.startswith(":") else value is not None
        if operator.endswith("+"):
            return word if is_set else ""
        if operator[-1] in "-=":
            if not is_set and operator.endswith("="):
                self._scope.variables[name] = word
            return (value or "") if is_set else word

        trimmed = _trim(value or "", operator, word)
        return unknown if trimmed is None else trimmed

    def _look_up(self, name: str, parameters: Parameters) -> str | None:
        """Return the value of a variable or a parameter, or None if it is unset."""
        if name.isdecimal() or name in ("#", "@", "*"):
            return _look_up_parameter(name, parameters)

        state = self._scope.state
        if name == "PWD":
            return state.workdir
        if name in state.variables:
            return state.variables[name]

        if name == "BASH_SOURCE":
            return parameters.file
        if name == "OSTYPE":
            return "linux-gnu"
        if name in ("UID", "EUID"):
            return self._predict_uid() or f"${name}"

        may_be_set = state.unread_code and not name.endswith("PATH")
        if may_be_set or name in state.arrays or _SET_AT_RUN_TIME.fullmatch(name):
            return f"${name}"
        return None

    def _predict_output(self, code: str, parameters: Parameters) -> str | None:
        """Return what a command prints, for those with which scripts find their own files."""
        tokens = [token for token in tokenize(code) if token not in ("--", "/dev/null")]
        if tokens[:1] == ["cd"] and tokens[2:4] in (["&&", "pwd"], [";", "pwd"]):
            tokens = ["realpath", "-s", tokens[1]]
        if not tokens or any(isinstance(token, Operator) for token in tokens):
            return None

        if tokens[0] in ("dirname", "realpath", "readlink", "which", "command"):
            operand = self.expand_word(tokens[-1], parameters)
            return self._predict_path(tokens[:-1], operand) if is_known(operand) else None

        if tokens == ["pwd"]:
            return self._scope.state.workdir
        if tokens in (["uname"], ["uname", "-s"]):
            return "Linux"
        if tokens == ["id", "-u"]:
            return self._predict_uid()
        if tokens == ["conda", "info", "--base"]:
            conda = self._scope.find_command("conda")
            return conda.rsplit("/", 2)[0] if conda else None
        return None

    def _predict_path(self, command: list[str], operand: str) -> str | None:
        if command == ["dirname"]:
            return posixpath.dirname(operand) or "."
        if command == ["realpath", "-s"]:
            return self._scope.absolute_path(operand)
        if command in (["realpath"], ["readlink", "-f"], ["readlink", "-e"]):
            return self._scope.realpath(operand)
        if command in (["which"], ["command", "-v"]):
            return self._scope.find_command(operand)
        return None

    def _predict_uid(self) -> str | None:
        account = try_find_account(self._scope.tree, self._scope.state.user)
        return str(account.uid) if account else None

    def _charge(self, text: str) -> str:
        """Count a text against the budget for expansions, and return it."""
        self._budget -= len(text) + _WORD_OVERHEAD
        if self._budget < 0:
            raise ExpansionTooLarge
        return text


def _look_up_parameter(name: str, parameters: Parameters) -> str | None:
    arguments = parameters.arguments
    if name == "0":
        return parameters.argv0
    if UNKNOWN_ARGUMENTS in arguments:
        return f"${name}"

    if name == "#":
        return str(len(arguments))
    if name in ("@", "*"):
        return " ".join(arguments)

    numbered = {str(number): word for number, word in enumerate(arguments, start=1)}
    return numbered.get(name)


def _trim(value: str, operator: str, word: str) -> str | None:
    """Return ${NAME#word}, ${NAME%word} or ${NAME:0:word}, or None if that cannot be told."""
    if operator == ":0:":
        return value[: int(word)] if re.fullmatch("[0-9]{1,4}", word) else None
    if not is_known(word) or word.count("*") > 1 or len(value) > _MAX_TRIMMED_LENGTH:
        return None

    # Each candidate is a part to remove, with what remains. The shortest part comes first.
    cuts = range(len(value) + 1)
    if operator.startswith("#"):
        candidates = [(value[:cut], value[cut:]) for cut in cuts]
    else:
        candidates = [(value[cut:], value[:cut]) for cut in reversed(cuts)]
    if len(operator) == 2:
        candidates.reverse()

    for part, rest in candidates:
        if fnmatchcase(part, word):
            return rest
    return value
