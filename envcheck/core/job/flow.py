"""Walks through a script in its order, and works out which of its commands are reached."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, replace
from typing import ContextManager, Iterator, NamedTuple

from envcheck.core.job import shell
from envcheck.core.job.conditions import ALWAYS, MAYBE, NEVER
from envcheck.core.job.shell import Block, Chain, Command, Node


@dataclass(frozen=True)
class Position:
    """Where a command stands in its script."""

    reach: float = ALWAYS  # whether it is run
    is_guarded: bool = False  # the script deals with its failure, as under `if` or before `||`
    is_last: bool = True  # it is in the script's last list of commands
    is_checked: bool = False  # it stands before `|| exit`
    is_chained: bool = False  # it stands before `&&`, where `set -e` does not end the script
    is_background: bool = False

    def under(self, truth: float) -> Position:
        """Return the position of what runs only if something of this truth holds."""
        return replace(self, reach=min(self.reach, truth))


class Statement(NamedTuple):
    """A simple command, as it is written."""

    words: list[str]
    reach: float


class Walker:
    """Visits every command of a script, and decides no condition. A subclass may know more.

    The methods that walk return the truth of the exit status.
    """

    def run(self, command: Command, position: Position) -> float:
        """Visit a simple command."""
        raise NotImplementedError

    def decide_test(self, words: list[str]) -> float:
        return MAYBE

    def decide_pattern(self, subject: str, pattern: str) -> float:
        return MAYBE

    def define(self, function: shell.Function) -> None:
        """Take note of a function."""

    def forget(self, variable: str) -> None:
        """Take note that a loop sets a variable."""

    def enter_subshell(self) -> ContextManager[None]:
        return contextlib.nullcontext()

    def walk_block(self, block: Block, position: Position) -> float:
        truth = MAYBE
        for chain in block:
            inner = replace(position, is_last=position.is_last and chain is block[-1])
            if chain.is_background:
                with self.enter_subshell():
                    self._walk_chain(chain, replace(inner, is_background=True))
            else:
                truth = self._walk_chain(chain, inner)

        return truth

    def _walk_chain(self, chain: Chain, position: Position) -> float:
        last_fallback = _find_last_fallback(chain)

        truth = MAYBE
        for index, (operator, node) in enumerate(chain.links):
            inner = position
            if index < last_fallback:
                inner = replace(inner, is_guarded=True)
            elif index < len(chain.links) - 1:
                inner = _place_before(chain.links[index + 1], inner)

            if operator == "&&":
                truth = min(truth, self._walk_node(node, inner.under(truth)))
            elif operator == "||":
                truth = max(truth, self._walk_node(node, inner.under(1 - truth)))
            else:
                truth = self._walk_node(node, inner)

        return truth

    def _walk_node(self, node: Node, position: Position) -> float:
        if isinstance(node, Command):
            return self.run(node, position)
        if isinstance(node, shell.Test):
            return self.decide_test(node.words)
        if isinstance(node, shell.Not):
            return 1 - self._walk_node(node.command, replace(position, is_guarded=True))
        if isinstance(node, shell.Group):
            return self._walk_group(node, position)

        if isinstance(node, shell.Pipeline):
            self._walk_pipeline(node, position)
        elif isinstance(node, shell.If):
            self._walk_if(node, position)
        elif isinstance(node, shell.Case):
            self._walk_case(node, position)
        elif isinstance(node, shell.Loop):
            self._walk_loop(node, position)
        elif position.reach != NEVER:
            self.define(node)
        return MAYBE

    def _walk_group(self, group: shell.Group, position: Position) -> float:
        if group.may_be_arithmetic:
            position = replace(position.under(MAYBE), is_guarded=True)
        if not group.is_subshell:
            return self.walk_block(group.body, position)

        with self.enter_subshell():
            return self.walk_block(group.body, position)

    def _walk_pipeline(self, pipeline: shell.Pipeline, position: Position) -> None:
        for node in pipeline.commands:
            inner = position
            if node is not pipeline.commands[-1]:
                inner = replace(position, is_chained=True)

            with self.enter_subshell():
                self._walk_node(node, inner)

    def _walk_if(self, node: shell.If, position: Position) -> None:
        for condition, body in node.branches:
            truth = self.walk_block(condition, replace(position, is_guarded=True))
            self.walk_block(body, position.under(truth))
            position = position.under(1 - truth)

        self.walk_block(node.otherwise, position)

    def _walk_case(self, node: shell.Case, position: Position) -> None:
        for patterns, body in node.arms:
            truths = [self.decide_pattern(node.subject, pattern) for pattern in patterns]
            truth = max(truths, default=MAYBE)
            self.walk_block(body, position.under(truth))
            position = position.under(1 - truth)

    def _walk_loop(self, loop: shell.Loop, position: Position) -> None:
        truth = self.walk_block(loop.condition, replace(position, is_guarded=True))
        if loop.keyword == "until":
            truth = 1 - truth

        self.forget(loop.variable)
        self.walk_block(loop.body, position.under(min(truth, MAYBE)))


class _StatementCollector(Walker):
    def __init__(self) -> None:
        self.statements: list[Statement] = []
        self._subshell_depth = 0

    def run(self, command: Command, position: Position) -> float:
        if command.words:
            reach = MAYBE if self._subshell_depth else position.reach
            self.statements.append(Statement(command.words, reach))
        return ALWAYS if command.words[:1] == ["export"] else MAYBE

    @contextlib.contextmanager
    def enter_subshell(self) -> Iterator[None]:
        self._subshell_depth += 1
        yield
        self._subshell_depth -= 1


def list_statements(text: str) -> list[Statement]:
    """Return the simple commands outside a script's functions. Raises RecursionError.

    Those of a subshell count as MAYBE, since they change nothing in the script's own shell.
    """
    collector = _StatementCollector()
    collector.walk_block(shell.parse_script(text), Position())
    return collector.statements


def _find_last_fallback(chain: Chain) -> int:
    """Return the index of the last command before which a failure is dealt with, or else 0."""
    last_fallback = 0
    for index, (operator, node) in enumerate(chain.links):
        is_early_end = operator == "&&" and _is_exit(node)  # as in `try_this && exit`
        if is_early_end or (operator == "||" and not _is_failing_exit(node)):
            last_fallback = index

    return last_fallback


def _place_before(next_link: tuple[str, Node], position: Position) -> Position:
    """Return the position of a command that stands before `&& COMMAND` or `|| exit`."""
    operator, _ = next_link
    if operator == "||":
        return replace(position, is_checked=True)
    return replace(position, is_chained=True)


def _is_exit(node: Node) -> bool:
    return isinstance(node, Command) and node.words[:1] in (["exit"], ["return"])


def _is_failing_exit(node: Node) -> bool:
    return isinstance(node, Command) and node.words[:1] == ["exit"] and node.words[1:] != ["0"]
