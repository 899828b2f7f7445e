"""RaNNC, which is compiled against one release of torch."""

from __future__ import annotations

from typing import TYPE_CHECKING

from envcheck.core.facts.builds import Build
from envcheck.core.formats.constants import parse_literals
from envcheck.core.frameworks.base import Framework

if TYPE_CHECKING:
    from envcheck.core.filesystem import FileSystem


class RaNNC(Framework):
    module = "pyrannc"
    title = "RaNNC"

    imports_first = ("torch",)
    import_files = ("_pyrannc*.so",)

    def read_build(self, tree: FileSystem, directory: str) -> Build:
        path = f"{directory}/torch_version.py"
        version = parse_literals(tree.text(path) or "").get("BUILD_TORCH_VER")

        return Build(
            "pyrannc", None, evidence=(path,), stamps={"torch": str(version)} if version else {}
        )
