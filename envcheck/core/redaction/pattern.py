"""A pattern that finds a secret in a text, and a set of them."""

from __future__ import annotations

import re
from typing import Callable, Iterator, NamedTuple

from envcheck.core.redaction.names import HIDDEN

# A switch, a placeholder, a reference to a variable, or what is hidden already
_HARMLESS = (
    r"""["']?"""
    r"(?:(?i:yes|no|true|false|none|null)|[01]|VALUE|\.\.\.|\*|\$\{?[A-Z_]+\}?|<hidden>|)"
    r"""["']?[.,)]?"""
)


class Pattern(NamedTuple):
    """A regular expression that finds one kind of secret.

    Compiling all of them would take longer than checking a small target, so each is compiled only
    once a text matches its hint.
    """

    # A short expression that every text with such a secret matches, once it is in lower case
    hint: str
    # It marks the secret with the group `secret`.
    expression: str
    # Given the group `name`, which comes before the secret, it says whether the value is one.
    accepts_name: Callable[[str], bool] | None = None

    def find_spans(self, text: str) -> Iterator[tuple[int, int]]:
        """Yield where each secret starts and ends."""
        for match in self._find_matches(text):
            if not re.fullmatch(_HARMLESS, match.group("secret")):
                yield match.span("secret")

    def _find_matches(self, text: str) -> Iterator[re.Match[str]]:
        if self.accepts_name is None:
            yield from re.finditer(self.expression, text)
            return

        # The value of a name that is not accepted is not read. It may be long, and may itself hold
        # a setting, as in --env=TOKEN=value.
        before_secret = re.compile(self.expression.partition("(?P<secret>")[0])
        candidate = before_secret.search(text)
        while candidate:
            position = candidate.end("name")
            if self.accepts_name(candidate.group("name")):
                match = re.compile(self.expression).match(text, candidate.start())
                if match:
                    yield match
                    position = match.end("secret")

            candidate = before_secret.search(text, position)


class PatternSet:
    """Patterns that are applied together.

    Each sees the original text, so that none can hide from another what announces a secret.
    """

    def __init__(self, *patterns: Pattern) -> None:
        self._patterns = patterns
        unique_hints = dict.fromkeys(pattern.hint for pattern in patterns)
        self._any_hint = "|".join(unique_hints)

    def find(self, text: str) -> list[str]:
        """Return the secrets in a text."""
        return [text[start:end] for start, end in self._find_spans(text)]

    def hide(self, text: str) -> str:
        """Return the text without its secrets."""
        pieces: list[str] = []
        position = 0
        for start, end in self._find_spans(text):
            # Secrets that touch or overlap are hidden as one.
            if start > position or not pieces:
                pieces += [text[position:start], HIDDEN]
            position = max(position, end)

        return "".join(pieces) + text[position:]

    def _find_spans(self, text: str) -> list[tuple[int, int]]:
        lowered = text.lower()
        if not re.search(self._any_hint, lowered):
            return []

        spans: list[tuple[int, int]] = []
        for pattern in self._patterns:
            if re.search(pattern.hint, lowered):
                spans += pattern.find_spans(text)
        return sorted(spans)
