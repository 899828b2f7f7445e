"""The values of secret variables, and the ways in which programs spell them."""

from __future__ import annotations

import binascii
import json
import re

from envcheck.core.redaction.names import HIDDEN, is_secret_name
from envcheck.core.redaction.tokens import URL_LOGIN

_MIN_SECRET_LENGTH = 6  # hiding "1" or "true" wherever it stands would garble the text
_LONG_SECRET_LENGTH = 16
_PATH_OR_NUMBER = r"/[a-z0-9_./-]*|[\d.]*"

# A piece is the start or the end of a secret. A short one is hidden only beside an ellipsis.
_MIN_PIECE_LENGTH = 12
_MIN_PIECE_LENGTH_AT_ELLIPSIS = 4
_MAX_PIECE_LENGTH = 1000
_ELLIPSIS = "..."


def find_secrets_in_variable(name: str, value: str) -> list[str]:
    """Return the secrets that a variable holds."""
    # A search path is split at its colons, after which a password is no longer in a URL.
    secrets = [password for password in find_url_passwords(value) if is_distinctive(password)]

    if is_secret_name(name):
        secrets += [value, value.strip()]
        secrets += [line for line in value.splitlines() if len(line) >= _LONG_SECRET_LENGTH]
    return secrets


def find_url_passwords(text: str) -> list[str]:
    """Return the password of each login in a URL, or the whole login if it is only a token."""
    if "://" not in text:
        return []
    return [login.split(":", 1)[-1] for login in re.findall(URL_LOGIN, text)]


def is_distinctive(secret: str) -> bool:
    """Return whether a secret is unusual enough to be replaced wherever it stands.

    Rules would misread facts that had lost `nvidia` or `/usr/local`.
    """
    if re.fullmatch(_PATH_OR_NUMBER, secret):
        return False
    if len(secret) >= _LONG_SECRET_LENGTH:
        return True

    return bool(re.search(r"\d", secret) and re.search(r"[A-Za-z]", secret))


def list_spellings(secret: str) -> set[str]:
    """Return the secret as it is, as Python, JSON and URLs quote it, and in base64."""
    if len(secret) < _MIN_SECRET_LENGTH or secret in HIDDEN:
        return set()

    in_python = repr(secret)[1:-1]
    in_json = json.dumps(secret)[1:-1]

    data = secret.encode("utf-8", "replace")
    in_url = re.sub(rb"[^\w.~-]", lambda match: b"%%%02X" % match.group()[0], data).decode()
    in_base64 = binascii.b2a_base64(data, newline=False).decode()

    # The last group of base64 depends on what follows the secret, such as a line break.
    whole_groups = in_base64[: len(data) // 3 * 4]
    return {secret, in_python, in_json, in_url, in_base64, whole_groups}


def hide_pieces(text: str, secret: str) -> str:
    """Hide the start and the end of a token, which are left when a text is cut short."""
    if not re.fullmatch(r"\w[\w+/=.-]*", secret):
        return text

    start = secret[:_MIN_PIECE_LENGTH_AT_ELLIPSIS]
    end = secret[-_MIN_PIECE_LENGTH_AT_ELLIPSIS:]
    if start not in text and end not in text:
        return text

    longest = min(len(secret) - 1, _MAX_PIECE_LENGTH)
    for length in reversed(range(_MIN_PIECE_LENGTH_AT_ELLIPSIS, longest + 1)):
        ellipsis = _ELLIPSIS if length < _MIN_PIECE_LENGTH else ""
        text = text.replace(secret[:length] + ellipsis, HIDDEN + ellipsis)
        text = text.replace(ellipsis + secret[-length:], ellipsis + HIDDEN)
    return text
