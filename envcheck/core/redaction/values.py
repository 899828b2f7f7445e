"""The values of secret variables, and the ways in which programs spell them."""

from __future__ import annotations

import binascii
import json
import re

from envcheck.core.redaction.names import HIDDEN, is_secret_name
from envcheck.core.redaction.tokens import URL_LOGIN

_SHORTEST_SECRET = 6  # hiding "1" or "true" wherever it stands would garble the text
_LONG_SECRET = 16
_SHORTEST_PIECE = 12
_SHORTEST_PIECE_AT_A_CUT = 4
_LONGEST_PIECE = 1000
_CUT = "..."


def secrets_in_variable(name: str, value: str) -> list[str]:
    """Return the secrets that a variable holds."""
    # A search path is split at its colons, after which a password is no longer in a URL.
    secrets = [password for password in find_url_passwords(value) if is_distinctive(password)]

    if is_secret_name(name):
        secrets += [value, value.strip()]
        secrets += [line for line in value.splitlines() if len(line) >= _LONG_SECRET]
    return secrets


def find_url_passwords(text: str) -> list[str]:
    """Return the password of each login in a URL, or the whole login if it is only a token."""
    if "://" not in text:
        return []
    return [login.split(":", 1)[-1] for login in re.findall(URL_LOGIN, text)]


def is_distinctive(secret: str) -> bool:
    """Return whether it can be replaced everywhere. Rules would misread facts that lost `nvidia` or `/usr/local`."""
    if re.fullmatch(r"/[a-z0-9_./-]*|[\d.]*", secret):
        return False

    has_letter_and_digit = re.search(r"\d", secret) and re.search(r"[A-Za-z]", secret)
    return len(secret) >= _LONG_SECRET or bool(has_letter_and_digit)


def spellings(secret: str) -> set[str]:
    """Return the secret as it is, as Python, JSON and URLs quote it, and in base64."""
    if len(secret) < _SHORTEST_SECRET or secret in HIDDEN:
        return set()

    data = secret.encode("utf-8", "replace")
    in_url = re.sub(rb"[^\w.~-]", lambda match: b"%%%02X" % match.group()[0], data).decode()
    in_base64 = binascii.b2a_base64(data, newline=False).decode()

    # The last group of base64 depends on what follows the secret, such as a line break.
    whole_groups = in_base64[: len(data) // 3 * 4]
    return {secret, repr(secret)[1:-1], json.dumps(secret)[1:-1], in_url, in_base64, whole_groups}


def hide_pieces(text: str, secret: str) -> str:
    """Hide the start and the end of a token, which are left when the text that held it was cut short."""
    if not re.fullmatch(r"\w[\w+/=.-]*", secret):
        return text

    start, end = secret[:_SHORTEST_PIECE_AT_A_CUT], secret[-_SHORTEST_PIECE_AT_A_CUT:]
    if start not in text and end not in text:
        return text

    for size in range(min(len(secret) - 1, _LONGEST_PIECE), _SHORTEST_PIECE_AT_A_CUT - 1, -1):
        cut = "" if size >= _SHORTEST_PIECE else _CUT
        text = text.replace(secret[:size] + cut, HIDDEN + cut)
        text = text.replace(cut + secret[-size:], cut + HIDDEN)
    return text
