"""Variables that name directories, and /etc/environment."""

from __future__ import annotations

import re

from envcheck.core.context import TargetContext
from envcheck.core.facts.target import Settings
from envcheck.core.filesystem import FileSystem, Unreadable
from envcheck.core.formats.constants import parse_settings
from envcheck.core.loader.host_libraries import GKE_DIRECTORY
from envcheck.core.redaction import redact
from envcheck.core.subjects.context import CollectorContext

# The variables that name an installation or a part of it, such as CUDA_HOME or NCCL_LIB_DIR
_ROOT_VARIABLE = re.compile(
    r"(CUDA|CUDNN|NCCL|ROCM|HIP|MPI|UCX)"
    r"_(HOME|PATH|DIR|ROOT|ROOT_DIR|(INCLUDE|LIB|LIBRARY)_(DIR|PATH))"
)


def collect_settings(collector: CollectorContext) -> Settings:
    context = collector.context
    login = _read_login_paths(context)
    return Settings(
        absent_roots=_find_absent_roots(context),
        misspelt=_find_lib_meant_as_lib64(context),
        login=login,
    )


def _find_absent_roots(context: TargetContext) -> dict[str, str]:
    """Return the variables, such as CUDA_HOME, that name a directory which does not exist."""
    absent = {}
    for name, value in sorted(context.env.items()):
        names_one_root = _ROOT_VARIABLE.fullmatch(name) and re.fullmatch("/[^:]*", value)
        if names_one_root and _is_absent(context.tree, value):
            absent[name] = value

    return absent


def _find_lib_meant_as_lib64(context: TargetContext) -> dict[str, str]:
    """Return each absent `lib` on LD_LIBRARY_PATH, with the `lib64` that has the libraries."""
    library_path = context.env.get("LD_LIBRARY_PATH", "")
    directories = [directory.rstrip("/") for directory in library_path.split(":")]

    corrections = {}
    for directory in directories:
        lib64 = directory + "64"
        if not directory.endswith("/lib") or lib64 in directories or lib64 == GKE_DIRECTORY:
            continue
        if _is_absent(context.tree, directory) and context.tree.glob(lib64, "*.so*"):
            corrections[directory] = lib64

    return corrections


def _read_login_paths(context: TargetContext) -> dict[str, str]:
    """Return the search paths that /etc/environment gives to a login."""
    text = context.tree.text("/etc/environment") or ""
    variables = parse_settings(re.sub(r"(?m)^\s*export\s+", "", text))

    # Ubuntu ships a PATH there, which says nothing of what the image meant. LD_LIBRARY_PATH does.
    if "LD_LIBRARY_PATH" not in variables or not context.launch.at_rest:
        return {}

    return {
        name: redact(variables[name], context.env)
        for name in ("PATH", "LD_LIBRARY_PATH")
        if name in variables
    }


def _is_absent(tree: FileSystem, path: str) -> bool:
    try:
        return tree.realpath(path) is None
    except Unreadable:  # as good as absent, for the job
        return True
