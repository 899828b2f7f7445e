"""The login in the name of a target, such as `me:password@registry.example/train:1.4`, which may have no scheme."""

from __future__ import annotations

import os
import re

from envcheck.core.redaction.names import HIDDEN

_SCHEME = r"[A-Za-z][\w+.-]*://"
_BEFORE_A_HOST = r"(?s)(.+)@(?![a-z0-9]+:[0-9a-fA-F]{32})"  # and not before a digest
_SHORTEST_PASSWORD = 6


def without_login(text: str, name: str) -> str:
    """Return the text without the login that the target `name` holds."""
    login = _find_login(name)
    if login is None:
        return text

    text = text.replace(f"{login}@", f"{HIDDEN}@")
    # An engine's error may quote the password by itself.
    password = login.partition(":")[2]
    return text.replace(password, HIDDEN) if len(password) >= _SHORTEST_PASSWORD else text


def find_password(word: str) -> list[str]:
    """Return the login in a word of the command line, and its password, if it has them."""
    login = _find_login(re.sub(r"^(?:[\w-]+=)+", "", word))
    if login is None:
        return []
    return [login, login.partition(":")[2]]


def _find_login(name: str) -> str | None:
    scheme_match = re.match(_SCHEME, name)
    scheme = scheme_match.group() if scheme_match else ""
    if not scheme and (name.startswith(("/", ".", "~")) or os.path.lexists(name)):
        return None

    login_match = re.match(_BEFORE_A_HOST, name[len(scheme) :])
    if login_match is None:
        return None

    # A user alone is no secret for ssh. Before a registry or a web server it is a token.
    user, _, password = login_match.group(1).partition(":")
    if not password and (scheme in ("", "ssh://", "slurm://") or "/" in user):
        return None
    return login_match.group(1)
