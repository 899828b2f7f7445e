"""A pattern that finds a secret in a text, and a set of them."""

from __future__ import annotations

import re
from typing import Callable, Iterator, NamedTuple

from envcheck.core.redaction.names import HIDDEN

# A switch, a reference to a variable, or what is hidden already
_HARMLESS = r"""["']?(?:(?i:yes|no|true|false|none|null)|[01]|\.\.\.|\*|\$\{?[A-Z_]+\}?|<hidden>|)["']?[.,)]?"""


class Pattern(NamedTuple):
    """Compiling every expression would take longer than judging a small target, so each waits for its hint."""

    hint: str  # a short expression that every text with such a secret matches, whatever its case
    expression: str  # marks the secret with the group `secret`
    accepts_name: Callable[[str], bool] | None = None  # judges the group `name`

    def find_spans(self, text: str) -> Iterator[tuple[int, int]]:
        """Yield where each secret starts and ends."""
        if not re.search(self.hint, text, re.IGNORECASE):
            return

        expression = re.compile(self.expression)
        match = expression.search(text)
        while match:
            if self.accepts_name and not self.accepts_name(match.group("name")):
                # Its value may hold a setting of its own, as in --env=TOKEN=value.
                match = expression.search(text, match.end("name"))
                continue

            if not re.fullmatch(_HARMLESS, match.group("secret")):
                yield match.span("secret")
            match = expression.search(text, match.end("secret"))


class PatternSet:
    """Patterns that are applied to the same text, so that none can hide from another what announces a secret."""

    def __init__(self, *patterns: Pattern) -> None:
        self._patterns = patterns
        self._any_hint = "|".join(dict.fromkeys(pattern.hint for pattern in patterns))

    def find(self, text: str) -> list[str]:
        """Return the secrets in a text."""
        return [text[start:end] for start, end in self._find_spans(text)]

    def hide(self, text: str) -> str:
        """Return the text without its secrets."""
        pieces: list[str] = []
        position = 0
        for start, end in self._find_spans(text):
            if start > position or not pieces:
                pieces += [text[position:start], HIDDEN]
            position = max(position, end)

        return "".join(pieces) + text[position:]

    def _find_spans(self, text: str) -> list[tuple[int, int]]:
        if not re.search(self._any_hint, text, re.IGNORECASE):
            return []
        return sorted(span for pattern in self._patterns for span in pattern.find_spans(text))
