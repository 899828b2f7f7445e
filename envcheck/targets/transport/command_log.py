"""Logs each external program that envcheck starts, for --debug."""

import logging
import shlex
from collections.abc import Sequence

_MAX_WORD_LENGTH = 300

log = logging.getLogger(__name__)


def log_command(argv: Sequence[str]) -> None:
    """Log a command line. Its environment and stdin are never logged, because they hold secrets."""
    if log.isEnabledFor(logging.DEBUG):
        log.debug("starting %s", " ".join(map(_format_word, argv)))


def _format_word(word: str) -> str:
    # A long word is left out whole, because redaction would not recognise half of a secret.
    if len(word) > _MAX_WORD_LENGTH:
        return f"<{len(word)} characters>"
    return shlex.quote(word)
