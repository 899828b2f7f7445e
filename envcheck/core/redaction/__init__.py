"""The one redactor. All text from a target, a command line or a user's test leaves through it.

Reports are public, and images, nodes and command lines hold tokens. A secret is found in one of
three ways: by its value, if it is that of a secret variable (`values`), by its look (`tokens`), or
by its place in the text (`places`).
"""

from __future__ import annotations

from typing import Iterable, Mapping, Sequence

from envcheck.core.redaction import logins, places, tokens, values
from envcheck.core.redaction.names import HIDDEN, is_secret_name
from envcheck.core.redaction.pattern import PatternSet
from envcheck.core.redaction.places import SEARCH_VARIABLES, WORD_BREAK

__all__ = ["HIDDEN", "SEARCH_VARIABLES", "Redactor", "is_secret_name", "redact"]

_NAME_PATTERNS = PatternSet(*tokens.TOKENS)
_TEXT_PATTERNS = PatternSet(*tokens.TOKENS, *places.SETTINGS, *places.HEADERS, *places.LOGINS)
_COMMAND_PATTERNS = PatternSet(*places.ONLY_IN_COMMANDS)


class Redactor:
    """Replaces secrets with `<hidden>`.

    Of `name`, `value`, `text` and `command`, each hides more than the one before it.
    """

    def __init__(self, variables: Mapping[str, str] | None = None) -> None:
        self._secrets: list[str] = []
        self._distinctive_secrets: list[str] = []
        if variables:
            self.add_variables(variables.items())

    @property
    def secrets(self) -> list[str]:
        """The values that it knows, in each of their spellings."""
        return list(self._secrets)

    @property
    def changes_names(self) -> bool:
        """Whether it knows a value that `name` would hide."""
        return bool(self._distinctive_secrets)

    def add_variables(self, variables: Iterable[tuple[str, str]]) -> None:
        """Learn the secret values among these variables."""
        for name, value in variables:
            self.add_secrets(values.find_secrets_in_variable(name, value))

    def add_environment(self, variables: Mapping[str, str]) -> None:
        """Learn the secrets of a whole environment, except ordinary words such as `nvidia`."""
        for name, value in variables.items():
            secrets = values.find_secrets_in_variable(name, value)
            self.add_secrets(filter(values.is_distinctive, secrets))

    def add_settings_in(self, output: str) -> None:
        """Learn the secrets that a program printed with their names, in case they recur alone."""
        secrets = _TEXT_PATTERNS.find(output)
        self.add_secrets(filter(values.is_distinctive, secrets))

    def add_command_line(self, words: Sequence[str]) -> None:
        """Learn the secrets of a command line, in case a message quotes one of them alone."""
        text = _join_words(words)
        secrets = _TEXT_PATTERNS.find(text)
        secrets += values.find_url_passwords(text)
        for word in words:
            secrets += logins.find_login_secrets(word)

        self.add_secrets(secrets)

    def add_secrets(self, secrets: Iterable[str]) -> None:
        """Learn values that are known to be secret."""
        spellings: list[str] = []
        for secret in secrets:
            spellings += values.list_spellings(secret)

        self.add_spellings(spellings)

    def add_spellings(self, spellings: Sequence[str]) -> None:
        """Learn the `secrets` of another redactor."""
        if not spellings:
            return

        # The longest goes first, since a shorter one may be a part of it.
        secrets = {*spellings, *self._secrets}
        self._secrets = sorted(secrets, key=lambda secret: (-len(secret), secret))
        self._distinctive_secrets = list(filter(values.is_distinctive, self._secrets))

    def name(self, text: str) -> str:
        """Redact a path, a version or another fact that rules read. Hide only sure secrets."""
        return _NAME_PATTERNS.hide(_hide_values(text, self._distinctive_secrets))

    def value(self, text: str) -> str:
        """Redact the value of a non-secret variable, which a matrix may be checked against."""
        return _NAME_PATTERNS.hide(_hide_values(text, self._secrets))

    def text(self, text: str) -> str:
        """Redact a message, or what a program printed."""
        text = _hide_values(text, self._secrets)
        for secret in self._distinctive_secrets:
            text = values.hide_pieces(text, secret)
        return _TEXT_PATTERNS.hide(text)

    def command(self, text: str) -> str:
        """Redact a shell command, in which any assignment may hold a secret."""
        return _COMMAND_PATTERNS.hide(self.text(text))

    def words(self, words: Sequence[str]) -> tuple[str, ...]:
        """Redact a command that is already split into its words."""
        text = self.command(_join_words(words))
        return tuple(text.split(WORD_BREAK)[1:-1])  # a break stands at each end too


def redact(text: str, variables: Mapping[str, str] | None = None) -> str:
    """Redact what a program printed while it had these variables."""
    return Redactor(variables).text(text)


def _hide_values(text: str, secrets: Sequence[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, HIDDEN)
    return text


def _join_words(words: Sequence[str]) -> str:
    """Return a command as one text, with a `WORD_BREAK` before and after each word."""
    cleaned_words = [word.replace(WORD_BREAK, " ") for word in words]
    return WORD_BREAK.join(["", *cleaned_words, ""])
