"""Which variables the facts keep, and how secrets are kept out of them.

Facts are CI artefacts, and images and nodes hold tokens.
"""

from __future__ import annotations

import dataclasses
import re
from enum import Enum
from functools import lru_cache
from typing import Any, Callable, Iterable, Mapping, TypeVar, cast

from envcheck.core.frameworks.registry import FRAMEWORKS
from envcheck.core.redaction import HIDDEN, Redactor, is_secret_name

T = TypeVar("T")

_KEPT = re.compile(
    r"PATH|LIBRARY_PATH|GLIBC_TUNABLES|VIRTUAL_ENV|CONDA_(PREFIX|DEFAULT_ENV)"
    r"|PYTHON(PATH|HOME|NOUSERSITE|USERBASE|SAFEPATH|PLATLIBDIR)|RPM_BUILD_ROOT"
    r"|(LD|CUDA|CUDNN|NVIDIA|NCCL|RCCL|ROCM|ROCR|ROCBLAS|HIP|HSA|OMPI|OPAL|MPI|MPICH|MPIR|I_MPI|UCX|FI)_\w+|"
    + "|".join(framework.variables for framework in FRAMEWORKS if framework.variables)
)


def kept_variables(env: dict[str, str], asked: Iterable[str]) -> dict[str, str]:
    """Return the variables that bear on what loads and those that were asked for, without their secrets."""
    names = {name for name in env if _KEPT.fullmatch(name)} | (set(asked) & set(env))
    redactor = Redactor(env)
    return {
        name: HIDDEN if is_secret_name(name) else redactor.value(env[name])
        for name in sorted(names)
    }


def without_secrets(facts: T, env: Mapping[str, str]) -> T:
    """Return the facts without the secrets that got into a path, a name or a version."""
    # The same few paths stand in the facts many times over.
    return rewritten(facts, lru_cache(maxsize=None)(Redactor(env).name))


def rewritten(record: T, change: Callable[[str], str]) -> T:
    """A record with each string in it changed. What stays the same is shared, not copied."""
    return cast(T, _rewritten(record, change))


def _rewritten(value: Any, change: Callable[[str], str]) -> Any:
    new: Any = value
    if isinstance(value, str):
        new = value if isinstance(value, Enum) else change(value)
    elif isinstance(value, tuple):
        new = tuple([_rewritten(item, change) for item in value])
    elif isinstance(value, list):
        new = [_rewritten(item, change) for item in value]
    elif isinstance(value, dict):
        new = {_rewritten(key, change): _rewritten(item, change) for key, item in value.items()}
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        old = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        fields = {name: _rewritten(item, change) for name, item in old.items()}
        return value if fields == old else dataclasses.replace(value, **fields)
    return value if new == value else new
