"""A pattern that finds a secret in a text, and a set of them."""

from __future__ import annotations

import re
from typing import Callable, Iterator, NamedTuple

from envcheck.core.redaction.names import HIDDEN

# A switch, a placeholder, a reference to a variable, or what is hidden already
_HARMLESS = r"""["']?(?:(?i:yes|no|true|false|none|null)|[01]|VALUE|\.\.\.|\*|\$\{?[A-Z_]+\}?|<hidden>|)["']?[.,)]?"""


class Pattern(NamedTuple):
    """Compiling every expression would take longer than judging a small target, so each waits for its hint."""

    hint: str  # a short expression that every text with such a secret matches, once it is in lower case
    expression: str  # marks the secret with the group `secret`
    accepts_name: Callable[[str], bool] | None = (
        None  # judges the group `name`, which comes before the secret
    )

    def find_spans(self, text: str) -> Iterator[tuple[int, int]]:
        """Yield where each secret starts and ends."""
        for match in self._find_matches(text):
            if not re.fullmatch(_HARMLESS, match.group("secret")):
                yield match.span("secret")

    def _find_matches(self, text: str) -> Iterator[re.Match[str]]:
        if self.accepts_name is None:
            yield from re.finditer(self.expression, text)
            return

        # The value of another name is not read. It may be long, and may hold a setting, as in --env=TOKEN=value.
        up_to_the_secret = re.compile(self.expression.partition("(?P<secret>")[0])
        start = up_to_the_secret.search(text)
        while start:
            position = start.end("name")
            if self.accepts_name(start.group("name")):
                match = re.compile(self.expression).match(text, start.start())
                if match:
                    yield match
                    position = match.end("secret")
            start = up_to_the_secret.search(text, position)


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
        lowered = text.lower()
        if not re.search(self._any_hint, lowered):
            return []

        likely = [pattern for pattern in self._patterns if re.search(pattern.hint, lowered)]
        return sorted(span for pattern in likely for span in pattern.find_spans(text))
