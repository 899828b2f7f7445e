"""Takes what may be a token out of command lines and messages, which end up in reports."""

from __future__ import annotations

import re
from typing import Sequence

from envcheck.core.collect.environment import scrub
from envcheck.core.facts import HIDDEN

# The variables that decide which interpreter, modules and libraries a job gets.
DECISIVE = ("PATH", "LD_LIBRARY_PATH", "LD_PRELOAD", "PYTHONPATH", "PYTHONHOME")
_SECRET = r"(?i:token|secret|passw|key|credential|auth)"
_VALUE = r"""(?:"[^"]*"|'[^']*'|\\.|[^\s;])+"""
_SETTING = re.compile(rf"(?<![\w-])([\w-]+)={_VALUE}")
_OPTION = re.compile(rf"-[\w-]*{_SECRET}[\w-]*")
_OPTION_AND_VALUE = re.compile(rf"(?<!\S)({_OPTION.pattern}\s+){_VALUE}")


def redact(text: str, env: dict[str, str] | None = None) -> str:
    text = _SETTING.sub(lambda m: m.group() if m.group(1) in DECISIVE else f"{m.group(1)}={HIDDEN}", text)
    return scrub(_OPTION_AND_VALUE.sub(r"\1" + HIDDEN, text), env or {})


def redact_words(words: Sequence[str]) -> tuple[str, ...]:
    return tuple(
        HIDDEN if _OPTION.fullmatch(before) else _redact_word(word) for before, word in zip(["", *words], words)
    )


def _redact_word(word: str) -> str:
    setting = re.match(r"([\w-]+)=", word)
    return setting.group() + HIDDEN if setting and setting.group(1) not in DECISIVE else redact(word)
