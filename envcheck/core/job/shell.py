"""Parses a shell script into a tree of commands. It accepts any text, and checks no syntax."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Tuple, Union

from envcheck.core.job.tokens import Operator, Output, tokenize

_CASE_TERMINATORS = (";;", ";&", ";;&")


@dataclass(frozen=True)
class Command:
    """A simple command, as it is written."""

    words: list[str]
    outputs: list[str]  # the files that its redirections write


@dataclass(frozen=True)
class Test:
    """The condition of `test`, `[` or `[[`."""

    words: list[str]


@dataclass(frozen=True)
class Not:
    command: Node


@dataclass(frozen=True)
class Chain:
    """Commands that are joined by `&&` and `||`, each with the operator before it."""

    links: list[tuple[str, Node]]
    is_background: bool = False


@dataclass(frozen=True)
class Pipeline:
    commands: list[Node]


@dataclass(frozen=True)
class Group:
    body: Block
    is_subshell: bool
    may_be_arithmetic: bool = False  # it starts with ((


@dataclass(frozen=True)
class If:
    branches: list[tuple[Block, Block]]  # each condition, with its body
    otherwise: Block


@dataclass(frozen=True)
class Case:
    subject: str
    arms: list[tuple[list[str], Block]]  # the patterns of each, with its body


@dataclass(frozen=True)
class Loop:
    keyword: str  # while, until, for or select
    variable: str  # of for and select
    condition: Block  # of while and until
    body: Block


@dataclass(frozen=True)
class Function:
    name: str
    body: Block


Node = Union[Command, Test, Not, Pipeline, Group, If, Case, Loop, Function]
Block = Tuple[Chain, ...]


def parse_script(text: str) -> Block:
    """Return the commands of a script. Raises RecursionError if they nest without end."""
    return _Parser(text).parse_block()


class _Parser:
    def __init__(self, text: str) -> None:
        self._tokens = tokenize(text)[::-1]  # the next one is last

    def parse_block(self, *ends: str) -> Block:
        """Parse commands up to one of `ends`, which is left to the caller."""
        chains = []
        while self._tokens and not self._is_next(*ends):
            if self._is_command_next():
                chains.append(self._parse_chain())
            else:
                self._take()

        return tuple(chains)

    def _is_next(self, *texts: str) -> bool:
        return bool(self._tokens) and self._tokens[-1] in texts

    def _is_operator_next(self, *texts: str) -> bool:
        return self._is_next(*texts) and isinstance(self._tokens[-1], Operator)

    def _is_command_next(self) -> bool:
        if not self._tokens:
            return False
        return self._is_next("(") or not isinstance(self._tokens[-1], Operator)

    def _take(self) -> str:
        return self._tokens.pop() if self._tokens else ""

    def _skip(self, *texts: str) -> None:
        while self._is_next(*texts):
            self._take()

    def _take_tokens_until(self, end: str) -> list[str]:
        """Return the tokens before `end`, which is dropped."""
        tokens = []
        while self._tokens and not self._is_next(end):
            tokens.append(self._take())

        self._take()
        return tokens

    def _take_words_until(self, end: str) -> list[str]:
        tokens = self._take_tokens_until(end)
        return [token for token in tokens if not isinstance(token, Operator)]

    def _parse_body(self, end: str) -> Block:
        """Parse commands up to `end`, which is dropped."""
        body = self.parse_block(end)
        self._take()
        return body

    def _parse_chain(self) -> Chain:
        links = [("", self._parse_pipeline())]
        while self._is_operator_next("&&", "||"):
            operator = self._take()
            self._skip("\n")
            if self._is_command_next():
                links.append((operator, self._parse_pipeline()))

        return Chain(links, is_background=self._is_operator_next("&"))

    def _parse_pipeline(self) -> Node:
        commands = [self._parse_command()]
        while self._is_operator_next("|"):
            self._skip("|", "&", "\n")
            if self._is_command_next():
                commands.append(self._parse_command())

        return commands[0] if len(commands) == 1 else Pipeline(commands)

    def _parse_command(self) -> Node:
        first = self._take()
        if first == "!":
            return Not(self._parse_pipeline())
        if first == "function":
            return self._parse_function(self._take())

        compound = self._parse_compound_command(first)
        if compound is not None:
            while self._tokens and isinstance(self._tokens[-1], Output):
                self._take()
            return compound

        if self._is_next("()"):
            return self._parse_function(first)
        return self._parse_simple_command(first)

    def _parse_compound_command(self, first: str) -> Node | None:
        if first == "[[":
            tokens = self._take_tokens_until("]]")
            return Test([token for token in tokens if token != "\n"])
        if first == "if":
            return self._parse_if()
        if first == "case":
            return self._parse_case()
        if first in ("while", "until", "for", "select"):
            return self._parse_loop(first)
        if first == "{":
            return Group(self._parse_body("}"), is_subshell=False)
        if first == "(":
            is_doubled = self._is_next("(")
            return Group(self._parse_body(")"), is_subshell=True, may_be_arithmetic=is_doubled)
        return None

    def _parse_simple_command(self, first: str) -> Node:
        tokens = [first]
        while self._tokens and not isinstance(self._tokens[-1], Operator):
            tokens.append(self._take())

        words = [token for token in tokens if not isinstance(token, Output)]
        if first == "[":
            return Test(words[1:-1])
        if first == "test":
            return Test(words[1:])
        return Command(words, outputs=[token for token in tokens if isinstance(token, Output)])

    def _parse_if(self) -> If:
        branches = []
        keyword = "if"
        while keyword in ("if", "elif"):
            condition = self._parse_body("then")
            branches.append((condition, self.parse_block("elif", "else", "fi")))
            keyword = self._take()

        otherwise = self._parse_body("fi") if keyword == "else" else ()
        return If(branches, otherwise)

    def _parse_case(self) -> Case:
        subject = " ".join(self._take_words_until("in"))

        arms = []
        while True:
            self._skip("\n", *_CASE_TERMINATORS)
            if not self._tokens or self._is_next("esac"):
                break

            patterns = self._take_words_until(")")
            arms.append((patterns, self.parse_block(*_CASE_TERMINATORS, "esac")))

        self._take()
        return Case(subject, arms)

    def _parse_loop(self, keyword: str) -> Loop:
        variable = ""
        condition: Block = ()
        if keyword in ("for", "select"):
            variable = next(iter(self._take_words_until("do")), "")
        else:
            condition = self._parse_body("do")

        return Loop(keyword, variable, condition, body=self._parse_body("done"))

    def _parse_function(self, name: str) -> Function:
        self._skip("()", "\n")
        body = Chain([("", self._parse_command())])
        return Function(name, (body,))
