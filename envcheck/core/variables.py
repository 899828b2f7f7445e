"""Which variables the facts keep, and how secrets are kept out of them.

This matters because facts are published as CI artefacts, while images and nodes hold tokens.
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

# The variables that affect what a job loads
_RELEVANT_VARIABLE = re.compile(
    r"PATH|LIBRARY_PATH|GLIBC_TUNABLES|VIRTUAL_ENV|CONDA_(PREFIX|DEFAULT_ENV)"
    r"|PYTHON(PATH|HOME|NOUSERSITE|USERBASE|SAFEPATH|PLATLIBDIR)|RPM_BUILD_ROOT"
    r"|(LD|CUDA|CUDNN|NVIDIA|NCCL|RCCL|ROCM|ROCR|ROCBLAS|HIP|HSA"
    r"|OMPI|OPAL|MPI|MPICH|MPIR|I_MPI|UCX|FI)_\w+|"
    + "|".join(framework.variables for framework in FRAMEWORKS if framework.variables)
)


def kept_variables(env: dict[str, str], asked: Iterable[str]) -> dict[str, str]:
    """Return the variables that affect what loads or were asked for, with their secrets hidden."""
    asked_names = set(asked)
    redactor = Redactor(env)

    kept = {}
    for name in sorted(env):
        if name in asked_names or _RELEVANT_VARIABLE.fullmatch(name):
            kept[name] = HIDDEN if is_secret_name(name) else redactor.value(env[name])

    return kept


def without_secrets(facts: T, env: Mapping[str, str]) -> T:
    """Return the facts without the secrets that got into a path, a name or a version."""
    # The same few paths occur in the facts many times over.
    redact = lru_cache(maxsize=None)(Redactor(env).name)
    return map_strings(facts, redact)


def map_strings(record: T, change: Callable[[str], str]) -> T:
    """Return a record with `change` applied to each string in it.

    The parts that stay the same are shared with the original, not copied.
    """
    return cast(T, _map_strings(record, change))


def _map_strings(value: Any, change: Callable[[str], str]) -> Any:
    new_value: Any
    if isinstance(value, str):
        new_value = value if isinstance(value, Enum) else change(value)
    elif isinstance(value, tuple):
        new_value = tuple([_map_strings(item, change) for item in value])
    elif isinstance(value, list):
        new_value = [_map_strings(item, change) for item in value]
    elif isinstance(value, dict):
        new_value = {
            _map_strings(key, change): _map_strings(item, change) for key, item in value.items()
        }
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        return _map_fields(value, change)
    else:
        return value

    return value if new_value == value else new_value


def _map_fields(record: Any, change: Callable[[str], str]) -> Any:
    old_fields = {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}
    new_fields = {name: _map_strings(value, change) for name, value in old_fields.items()}

    if new_fields == old_fields:
        return record
    return dataclasses.replace(record, **new_fields)
