"""The parser of the command line, which drops nothing that was typed and quotes no secret."""

import argparse
from collections.abc import Sequence
from typing import Any, NoReturn

from envcheck.core.redaction import Redactor


def split_at_dashes(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return the words before `--`, which are envcheck's, and pytest's words after it."""
    if "--" not in words:
        return list(words), []

    index = words.index("--")
    return list(words[:index]), list(words[index + 1 :])


class _StoreOnce(argparse.Action):
    """Stores an option's value, and refuses a second one. argparse would silently keep the last."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._was_given = False

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: Any,
        option: str | None = None,
    ) -> None:
        if self._was_given and getattr(namespace, self.dest) != values:
            raise argparse.ArgumentError(self, "given twice, but takes only one value")

        self._was_given = True
        setattr(namespace, self.dest, values)


class Parser(argparse.ArgumentParser):
    """An ArgumentParser that refuses a repeated option, and redacts its error messages."""

    def __init__(self, **keywords: Any) -> None:
        super().__init__(**keywords)
        self.register("action", None, _StoreOnce)  # the default action
        self._redactor = Redactor()

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> tuple[Any, list[str]]:
        self._redactor.add_command_line(args)
        return super().parse_known_args(args, namespace)

    def error(self, message: str) -> NoReturn:
        from envcheck.report.text import printable_error

        super().error(printable_error(message, self._redactor))
