"""Tells from the name of a variable, an option or a header whether its value is a secret."""

from __future__ import annotations

import re
from functools import lru_cache

HIDDEN = "<hidden>"  # stands in a report for a secret

_SECRET_NAME = (
    r"(?<!TIK)TOKEN(?!IZER)|SECRET|PASSW|PASSPHRASE|CREDENTIAL|(?<!_P)KEYS?(_|$)|_PWD(_|$)"
    r"|(^|_)(AUTH|AUTHORIZATION|BEARER|COOKIE|CREDS|JWT|PASS|PAT|PSW|PW|WEBHOOK)(_|$)"
    r"|(PG|SSH|STORE|REQUIRE)PASS$|MASTERAUTH$|ACCESSKEYID$"
)
# These say "secret" even in a sentence, where "key" and "pass" are ordinary words.
_SURELY_SECRET_NAME = (
    r"((?<!TIK)TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?|_AUTH|_PASS|_PWD"
    r"|(API|ACCESS|SECRET|PRIVATE|LICENSE|ACCOUNT|SUBSCRIPTION|AUTH)_?KEY(_?ID)?)$"
)
# It is found in dbPass, but not before the Auth of MaxAuthTries.
_START_OF_LAST_WORD = "(?<=[a-z])(?=[A-Z][a-z]+$)"


@lru_cache(maxsize=4096)
def is_secret_name(name: str) -> bool:
    """Return whether a variable or an option of this name may hold a secret."""
    if re.search(_SECRET_NAME, _normalise(name)):
        return True

    with_last_word_apart = re.sub(_START_OF_LAST_WORD, "_", name)
    return re.search(_SECRET_NAME, _normalise(with_last_word_apart)) is not None


def is_surely_secret_name(name: str) -> bool:
    """Return whether this word announces a secret, even where it may not name a setting."""
    return re.search(_SURELY_SECRET_NAME, _normalise(name)) is not None


def _normalise(name: str) -> str:
    return name.upper().replace("-", "_").replace(".", "_")
