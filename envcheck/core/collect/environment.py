"""Which variables the facts keep, and how secrets are kept out of them.

Facts are CI artefacts, and images and nodes hold tokens.
"""

from __future__ import annotations

import re
from typing import Iterable

from envcheck.core.facts import HIDDEN

_KEPT = re.compile(
    r"PATH|LIBRARY_PATH|PYTORCH_SKIP_CUDNN_COMPATIBILITY_CHECK|GLIBC_TUNABLES|VIRTUAL_ENV|CONDA_(PREFIX|DEFAULT_ENV)|PYTHON(PATH|HOME|NOUSERSITE|USERBASE)"
    r"|(LD|CUDA|CUDNN|NVIDIA|NCCL|RCCL|ROCM|ROCR|ROCBLAS|HIP|HSA|OMPI|OPAL|MPI|MPI4PY|MPICH|MPIR|I_MPI|UCX|FI)_\w+"
)
_SECRET = re.compile(
    r"TOKEN|SECRET|PASSW|PASSPHRASE|CREDENTIAL|(?<!_P)KEYS?(_|$)|\BPWD(?<!^OLDPWD)|(^|_)(AUTH|PASS|PAT|COOKIE)(_|$)",
    re.I,
)
_URL_LOGIN = re.compile(r"(?<=://)[^/@\s]+@")
_SHORTEST_SECRET = 6  # masking "1" or "true" wherever it stands would garble the text


def kept_variables(env: dict[str, str], asked: Iterable[str]) -> dict[str, str]:
    names = {name for name in env if _KEPT.fullmatch(name)} | (set(asked) & set(env))
    return {name: HIDDEN if _SECRET.search(name) else scrub(env[name], env) for name in sorted(names)}


def scrub(text: str, env: dict[str, str]) -> str:
    """Text without logins in URLs, and without the value of any variable that looks secret."""
    secrets = [value for name, value in env.items() if _SECRET.search(name) and len(value) >= _SHORTEST_SECRET]
    for value in sorted(secrets, key=len, reverse=True):
        text = text.replace(value, HIDDEN)
    return _URL_LOGIN.sub(HIDDEN + "@", text)
