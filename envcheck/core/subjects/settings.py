"""Variables that name folders, and /etc/environment."""

from __future__ import annotations

import re

from envcheck.core.facts.target import Settings
from envcheck.core.filesystem import FileSystem, Unreadable
from envcheck.core.formats.metadata import settings
from envcheck.core.loader.host_libraries import GKE_FOLDER
from envcheck.core.redaction import redact
from envcheck.core.subjects.context import CollectorContext

_ROOTS = re.compile(
    r"(CUDA|CUDNN|NCCL|ROCM|HIP|MPI|UCX)_(HOME|PATH|DIR|ROOT|ROOT_DIR|(INCLUDE|LIB|LIBRARY)_(DIR|PATH))"
)


def collect_settings(collector: CollectorContext) -> Settings:
    tree, env = collector.context.tree, collector.context.env
    roots = {
        name: value
        for name, value in env.items()
        if _ROOTS.fullmatch(name) and re.fullmatch("/[^:]*", value)
    }
    folders = [folder.rstrip("/") for folder in env.get("LD_LIBRARY_PATH", "").split(":")]
    lib64 = [
        f
        for f in folders
        if f.endswith("/lib") and f + "64" not in (*folders, GKE_FOLDER) and _is_absent(tree, f)
    ]
    login = settings(re.sub(r"(?m)^\s*export\s+", "", tree.text("/etc/environment") or ""))
    # Ubuntu ships a PATH there, which says nothing of what the image meant. LD_LIBRARY_PATH does.
    repeated = (
        ("PATH", "LD_LIBRARY_PATH")
        if "LD_LIBRARY_PATH" in login and collector.context.launch.at_rest
        else ()
    )
    return Settings(
        absent_roots={
            name: value for name, value in sorted(roots.items()) if _is_absent(tree, value)
        },
        misspelt={folder: folder + "64" for folder in lib64 if tree.glob(folder + "64", "*.so*")},
        login={name: redact(login[name], env) for name in repeated if name in login},
    )


def _is_absent(tree: FileSystem, path: str) -> bool:
    try:
        return tree.real(path) is None
    except Unreadable:  # as good as absent, for the job
        return True
