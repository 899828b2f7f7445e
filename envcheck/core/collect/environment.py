"""Which variables the facts keep, and how secrets are kept out of them.

Facts are CI artefacts, and images and nodes hold tokens.
"""

from __future__ import annotations

import dataclasses
import json
import re
from enum import Enum
from typing import Any, Callable, Iterable, Mapping, Sequence, TypeVar, cast

from envcheck.core.facts import HIDDEN

T = TypeVar("T")

_KEPT = re.compile(
    r"PATH|LIBRARY_PATH|PYTORCH_SKIP_CUDNN_COMPATIBILITY_CHECK|GLIBC_TUNABLES|VIRTUAL_ENV|CONDA_(PREFIX|DEFAULT_ENV)|PYTHON(PATH|HOME|NOUSERSITE|USERBASE)"
    r"|(LD|CUDA|CUDNN|NVIDIA|NCCL|RCCL|ROCM|ROCR|ROCBLAS|HIP|HSA|OMPI|OPAL|MPI|MPI4PY|MPICH|MPIR|I_MPI|UCX|FI)_\w+"
)
_SECRET = re.compile(
    r"(?<!TIK)TOKEN(?!IZER)|SECRET|PASSW|PASSPHRASE|CREDENTIAL|(?<!_P)KEYS?(_|$)|_PWD(_|$)"
    r"|(^|_)(AUTH|AUTHORIZATION|BEARER|COOKIE|CREDS|JWT|PASS|PAT|WEBHOOK)(_|$)",
    re.I,
)
# People leave @ and / unquoted in passwords. ssh's user is no secret, and an image's digest also follows an @.
_URL_LOGIN = re.compile(
    r"(?<=://)(?!(?<=ssh://)[^:/@\s]*@)([^/\s]+|[^/:@\s]+:(?!\d+/)[^:@\s]{1,200})(?=@(?!sha256:))", re.I
)
_URL_PARAMETER = re.compile(
    r"([?&][\w-]{0,40}(?:token|secret|password|key|sig|signature|credential|auth)=)[^&\s\"']+", re.I
)
_SHORTEST_SECRET = 6  # masking "1" or "true" wherever it stands would garble the text
_LONG_SECRET = 16
_SHORTEST_PIECE = 12  # of a token that was cut with the output that held it


def is_secret(name: str) -> bool:
    return _SECRET.search(name) is not None


def kept_variables(env: dict[str, str], asked: Iterable[str]) -> dict[str, str]:
    names = {name for name in env if _KEPT.fullmatch(name)} | (set(asked) & set(env))
    secrets = secrets_of(env.items())
    return {name: HIDDEN if is_secret(name) else mask(env[name], secrets) for name in sorted(names)}


def scrub(text: str, env: Mapping[str, str]) -> str:
    """What a program printed, without credentials in URLs and without the value of any secret variable."""
    secrets = secrets_of(env.items())
    text = mask(text, secrets)
    for token in (each for each in secrets if re.fullmatch(r"\w[\w+=.-]*", each) and is_distinctive(each)):
        if token[:_SHORTEST_PIECE] in text or token[-_SHORTEST_PIECE:] in text:
            for size in range(len(token) - 1, _SHORTEST_PIECE - 1, -1):
                text = text.replace(token[:size], HIDDEN).replace(token[-size:], HIDDEN)
    return text


def without_secrets(facts: T, env: Mapping[str, str]) -> T:
    """The last sweep, for secrets that got into a path, a name or a version."""
    secrets = [each for each in secrets_of(env.items()) if is_distinctive(each)]
    return rewritten(facts, lambda text: mask(text, secrets))


def secrets_of(variables: Iterable[tuple[str, str]]) -> list[str]:
    """Each way in which a secret of these variables may be written, longest first."""
    values = set()
    for name, value in variables:
        if is_secret(name):
            values |= {value, value.strip(), *(line for line in value.splitlines() if len(line) >= _LONG_SECRET)}
        # A search path is split at its colons, after which a password is no longer in a URL.
        logins = _URL_LOGIN.findall(value) if "://" in value else ()
        values |= set(filter(is_distinctive, (login.split(":", 1)[-1] for login in logins)))
    forms = {form for value in values if len(value) >= _SHORTEST_SECRET for form in _forms(value)}
    return sorted(forms - {HIDDEN}, key=lambda form: (-len(form), form))


def is_distinctive(secret: str) -> bool:
    """Whether it can be replaced everywhere. Rules would misread facts that lost `nvidia` or `/usr/local`."""
    if re.fullmatch(r"/[a-z0-9_./-]*|[\d.]*", secret):
        return False
    mixed = re.search(r"\d", secret) and re.search(r"[A-Za-z]", secret)
    return len(secret) >= _LONG_SECRET or bool(mixed)


def mask(text: str, secrets: Sequence[str] = ()) -> str:
    """Text without credentials in URLs, and without any of `secrets`."""
    for secret in secrets:
        text = text.replace(secret, HIDDEN)
    return _URL_PARAMETER.sub(r"\1" + HIDDEN, _URL_LOGIN.sub(HIDDEN, text)) if "://" in text else text


def rewritten(record: T, change: Callable[[str], str]) -> T:
    """A record with each string in it changed. What stays the same is shared, not copied."""
    return cast(T, _rewritten(record, change))


def _rewritten(value: Any, change: Callable[[str], str]) -> Any:
    new: Any = value
    if isinstance(value, str):
        new = value if isinstance(value, Enum) else change(value)
    elif isinstance(value, tuple):
        new = tuple([_rewritten(item, change) for item in value])
    elif isinstance(value, dict):
        new = {change(key): _rewritten(item, change) for key, item in value.items()}
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        old = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        fields = {name: _rewritten(item, change) for name, item in old.items()}
        return value if fields == old else dataclasses.replace(value, **fields)
    return value if new == value else new


def _forms(value: str) -> set[str]:
    """As it is, and as Python, JSON and URLs quote it."""
    quoted = "".join(
        chr(byte) if re.match(r"[\w.~-]", chr(byte), re.ASCII) else f"%{byte:02X}"
        for byte in value.encode("utf-8", "replace")
    )
    return {value, repr(value)[1:-1], json.dumps(value)[1:-1], quoted}
