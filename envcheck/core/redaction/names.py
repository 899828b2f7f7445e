"""Tells from the name of a variable, an option or a header whether its value is a secret."""

from __future__ import annotations

import re
from functools import lru_cache

HIDDEN = "<hidden>"  # stands in a report for a secret

_SECRET = (
    r"(?<!TIK)TOKEN(?!IZER)|SECRET|PASSW|PASSPHRASE|CREDENTIAL|(?<!_P)KEYS?(_|$)|_PWD(_|$)"
    r"|(^|_)(AUTH|AUTHORIZATION|BEARER|COOKIE|CREDS|JWT|PASS|PAT|PSW|PW|WEBHOOK)(_|$)"
    r"|(PG|SSH|STORE|REQUIRE)PASS$|MASTERAUTH$|ACCESSKEYID$"
)
# These say "secret" even in a sentence, where "key" and "pass" are ordinary words.
_SURELY_SECRET = (
    r"((?<!TIK)TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?|_AUTH|_PASS|_PWD"
    r"|(API|ACCESS|SECRET|PRIVATE|LICENSE|ACCOUNT|SUBSCRIPTION|AUTH)_?KEY(_?ID)?)$"
)


@lru_cache(maxsize=4096)
def is_secret_name(name: str) -> bool:
    """Return whether a variable or an option of this name may hold a secret."""
    with_word_breaks = re.sub(
        "(?<=[a-z])(?=[A-Z][a-z]+$)", "_", name
    )  # dbPass, but not MaxAuthTries
    return any(re.search(_SECRET, _normalise(spelling)) for spelling in (name, with_word_breaks))


def is_surely_secret_name(name: str) -> bool:
    """Return whether this word announces a secret even where nothing shows that it names a setting."""
    return re.search(_SURELY_SECRET, _normalise(name)) is not None


def _normalise(name: str) -> str:
    return name.upper().replace("-", "_").replace(".", "_")
