"""Runs the rules of the user's conftests for the command, in a child.

A conftest can do anything, so the command never imports one. It starts pytest just far enough to
load them, and sends that process each case. All that the child can do is add findings.

The command sends pickles, and reads only JSON.
"""

from __future__ import annotations

import contextlib
import io
import json
import os
import pickle
import re
import socket
import subprocess
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from envcheck.core.findings import Finding
from envcheck.core.records import decode
from envcheck.model.case import Case
from envcheck.plugins.api import AddedRule
from envcheck.pytest_plugin.process import (
    build_child_command,
    build_child_environment,
    names_tests,
    names_tests_indirectly,
)

# A conftest has the hook itself, or may get it from another module.
_MAY_HAVE_HOOK = re.compile(rb"pytest_envcheck_rules|pytest_plugins|import \*")


class ConftestError(Exception):
    """A conftest's rule raised an exception, or its process ended."""


@contextlib.contextmanager
def serve_conftest_rules(arguments: Sequence[str]) -> Iterator[tuple[AddedRule, ...]]:
    """Yield a stand-in for each rule of the conftests that pytest loads for these arguments.

    A conftest that cannot be loaded gives no rules. The session that runs the tests reports why.
    """
    if not (names_tests(arguments) and _may_have_rules(arguments)):
        yield ()
        return

    own_end, child_end = socket.socketpair()
    with own_end, own_end.makefile("rwb") as channel:
        with child_end:
            child = subprocess.Popen(
                build_child_command("rule_child", child_end.fileno()),
                env=build_child_environment(),
                pass_fds=[child_end.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )

        try:
            yield _list_rules(channel, arguments)
        finally:
            child.kill()
            child.wait()


def _may_have_rules(arguments: Sequence[str]) -> bool:
    """Return False if the text of the conftests shows that starting pytest for them is in vain.

    A wrong answer hides nothing, since the session fails if it has a rule that was not run.
    """
    if names_tests_indirectly(arguments) or any(word.startswith("-p") for word in arguments):
        return True

    conftests: list[Path] = []
    for word in arguments:
        path = Path(word.partition("::")[0]).absolute()
        if os.path.exists(path):
            conftests += [directory / "conftest.py" for directory in (path, *path.parents)]
            conftests += path.glob("test*/conftest.py")

    texts = [path.read_bytes() for path in conftests if os.access(path, os.R_OK)]
    return any(map(_MAY_HAVE_HOOK.search, texts))


def _list_rules(channel: io.BufferedIOBase, arguments: Sequence[str]) -> tuple[AddedRule, ...]:
    try:
        descriptions = _ask(channel, list(arguments))
    except ConftestError:
        return ()

    return tuple(
        AddedRule(name, description, check=partial(_run_rule, channel, name))
        for name, description in descriptions.items()
    )


def _run_rule(channel: io.BufferedIOBase, name: str, case: Case) -> Iterator[Finding]:
    answer = _ask(channel, (name, case.facts, case.matrix, case.asked_tier))
    for data in answer["findings"]:
        yield decode(Finding, data)

    if answer["error"]:
        raise ConftestError(answer["error"])


def _ask(channel: io.BufferedIOBase, request: object) -> Any:
    try:
        pickle.dump(request, channel)
        channel.flush()
        return json.loads(channel.readline())
    except (OSError, ValueError):
        raise ConftestError("the process that ran it has ended") from None
