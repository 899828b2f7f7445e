"""The one redactor, which all text from a target, a command line or a user's test passes on its way out.

Reports are public, and images, nodes and command lines hold tokens. A secret is found by its value, if it is that of
a secret variable (`values`), by its look (`tokens`), or by its place in the text (`places`).
"""

from __future__ import annotations

from typing import Iterable, Mapping, Sequence

from envcheck.core.redaction import logins, places, tokens, values
from envcheck.core.redaction.names import HIDDEN, is_secret_name
from envcheck.core.redaction.pattern import PatternSet
from envcheck.core.redaction.places import SEARCH_VARIABLES, WORD_BREAK

__all__ = ["HIDDEN", "SEARCH_VARIABLES", "Redactor", "is_secret_name", "redact"]

_IN_NAMES = PatternSet(*tokens.TOKENS)
_IN_TEXT = PatternSet(*tokens.TOKENS, *places.SETTINGS, *places.HEADERS, *places.LOGINS)
_IN_COMMANDS = PatternSet(*places.ONLY_IN_COMMANDS)


class Redactor:
    """Replaces secrets with `<hidden>`. Each method hides more than the one before it."""

    def __init__(self, variables: Mapping[str, str] | None = None) -> None:
        self._secrets: list[str] = []
        self._distinctive: list[str] = []
        self.add_variables((variables or {}).items())

    @property
    def secrets(self) -> list[str]:
        """The values that it knows, in each of their spellings."""
        return list(self._secrets)

    @property
    def changes_names(self) -> bool:
        """Whether it knows a value that `name` would hide."""
        return bool(self._distinctive)

    def add_variables(self, variables: Iterable[tuple[str, str]]) -> None:
        """Learn the secret values among these variables."""
        for name, value in variables:
            self.add_secrets(values.secrets_in_variable(name, value))

    def add_environment(self, variables: Mapping[str, str]) -> None:
        """Learn the secrets of a whole environment, but not those that are ordinary words, such as `nvidia`."""
        for name, value in variables.items():
            self.add_secrets(filter(values.is_distinctive, values.secrets_in_variable(name, value)))

    def add_settings_in(self, output: str) -> None:
        """Learn the secrets that a program printed with their names, in case they are shown again without."""
        self.add_secrets(filter(values.is_distinctive, _IN_TEXT.find(output)))

    def add_command_line(self, words: Sequence[str]) -> None:
        """Learn the secrets of a command line, so that they are hidden where a message quotes them alone."""
        text = _join_words(words)
        self.add_secrets(_IN_TEXT.find(text) + values.find_url_passwords(text))
        self.add_secrets(password for word in words for password in logins.find_password(word))

    def add_secrets(self, secrets: Iterable[str]) -> None:
        """Learn values that are known to be secret."""
        self.add_spellings(
            [spelling for secret in secrets for spelling in values.spellings(secret)]
        )

    def add_spellings(self, spellings: Sequence[str]) -> None:
        """Learn the `secrets` of another redactor."""
        if not spellings:
            return

        # The longest goes first, since a shorter one may be a part of it.
        self._secrets = sorted(
            {*spellings, *self._secrets}, key=lambda secret: (-len(secret), secret)
        )
        self._distinctive = [secret for secret in self._secrets if values.is_distinctive(secret)]

    def name(self, text: str) -> str:
        """Redact a path, a version or any other fact that rules read. Only what is surely a secret is hidden."""
        return _IN_NAMES.hide(_replace_each(text, self._distinctive))

    def value(self, text: str) -> str:
        """Redact the value of a variable that is no secret itself, and that a matrix may be compared with."""
        return _IN_NAMES.hide(_replace_each(text, self._secrets))

    def text(self, text: str) -> str:
        """Redact a message, or what a program printed."""
        text = _replace_each(text, self._secrets)
        for secret in self._distinctive:
            text = values.hide_pieces(text, secret)
        return _IN_TEXT.hide(text)

    def command(self, text: str) -> str:
        """Redact a shell command, in which any assignment may hold a secret."""
        return _IN_COMMANDS.hide(self.text(text))

    def words(self, words: Sequence[str]) -> tuple[str, ...]:
        """Redact a command that is already split into its words."""
        text = self.command(_join_words(words))
        return tuple(text.split(WORD_BREAK)[1:-1])


def redact(text: str, variables: Mapping[str, str] | None = None) -> str:
    """Redact what a program printed while it had these variables."""
    return Redactor(variables).text(text)


def _replace_each(text: str, secrets: Sequence[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, HIDDEN)
    return text


def _join_words(words: Sequence[str]) -> str:
    """Return the words of a command as one text, in which the patterns can see where each starts and ends."""
    return WORD_BREAK.join(["", *(word.replace(WORD_BREAK, " ") for word in words), ""])
