"""Logs each external program that envcheck starts, for --debug."""

import logging
from collections.abc import Sequence

from envcheck.core.redaction import Redactor

_MAX_WORD_LENGTH = 300

log = logging.getLogger(__name__)


def log_command(argv: Sequence[str]) -> None:
    """Log a command line. Its environment and stdin are never logged, because they hold secrets."""
    if log.isEnabledFor(logging.DEBUG):
        log.debug("starting %s", " ".join(map(_format_word, Redactor().words(argv))))


def _format_word(word: str) -> str:
    # A long word is left out whole, because redaction would not recognise half of a secret.
    if len(word) > _MAX_WORD_LENGTH:
        return f"<{len(word)} characters>"
    # Quotes inside a word are not escaped, or the log's redactor would not recognise a secret.
    return f"'{word}'" if " " in word else word
