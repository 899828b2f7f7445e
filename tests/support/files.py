"""A folder of compiled stand-ins and Python packages, named and laid out like the real ones."""

import base64
import hashlib
import os
import subprocess
import tempfile
from pathlib import Path

from tests.support.needs import need_tool

# An empty module, declared without Python.h so that one file serves every Python from 3.7 on.
MODULE = """
static struct {{
    long count; void *type, *init; long index; void *copy; const char *name, *doc; long size;
    void *methods, *slots, *traverse, *clear, *free;
}} module = {{1, .name = "{name}"}};
void *PyModuleDef_Init(void *);
void *PyInit_{name}(void) {{ return PyModuleDef_Init(&module); }}
"""
FATBIN = '__attribute__((section(".nv_fatbin"), used)) static const char device_code[16] = "";\n'
_COMPILED = {}


class Files:
    """Paths are the target's. One that does not start with a slash is below site-packages."""

    def __init__(self, folder, site):
        self.folder = Path(folder)
        self.site = site

    def inside(self, path):
        return os.path.join(self.site, path)

    def at(self, path):
        return self.folder / self.inside(path).lstrip("/")

    def fresh(self, path):
        """A place to write.

        What was there may be a hard link into a shared base, so it is removed first.
        """
        place = self.at(path)
        place.parent.mkdir(parents=True, exist_ok=True)
        place.unlink(missing_ok=True)
        return place

    def write(self, path, content=""):
        place = self.fresh(path)
        place.write_bytes(content.encode() if isinstance(content, str) else content)
        if content[:2] == "#!":
            place.chmod(0o755)

    def link(self, path, target):
        self.fresh(path).symlink_to(target)

    def library(self, path, defines=(), *, soname=None, version=None, **how):
        """`defines` are functions, under the symbol version `version`.

        See `_compile` for the rest.
        """
        name = os.path.basename(path)
        soname = soname or (".".join(name.split(".")[: name.split(".").index("so") + 2]))
        self._build(self.fresh(path), defines, ["-shared", f"-Wl,-soname,{soname}"], version, **how)

    def extension(self, path, source="", **how):
        name = os.path.basename(path).partition(".")[0]
        self._build(
            self.fresh(path), (), ["-shared"], None, source=source + MODULE.format(name=name), **how
        )

    def program(self, path, source="int main(void) { return 0; }", **how):
        self._build(
            self.fresh(path),
            (),
            ["-Wl,--unresolved-symbols=ignore-all"],
            None,
            source=source,
            **how,
        )

    def distribution(self, name, version, files=(), requires=()):
        """Metadata for files that are already there."""
        info = f"{name.replace('-', '_')}-{version}.dist-info"
        lines = [
            f"Name: {name}",
            f"Version: {version}",
            *(f"Requires-Dist: {each}" for each in requires),
        ]
        self.write(f"{info}/METADATA", "\n".join(lines) + "\n\nName: not a field\n")
        self.write(f"{info}/RECORD", "".join(self._record(path) for path in files))

    def package(self, name, version="1.0", source="", requires=()):
        self.write(f"{name}/__init__.py", source)
        self.distribution(name, version, self.below(name), requires)

    def below(self, folder):
        return [
            str(p.relative_to(self.at("")))
            for p in sorted(self.at(folder).rglob("*"))
            if p.is_file()
        ]

    def _record(self, path):
        data = self.at(path).read_bytes()
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
        return f"{path},sha256={digest},{len(data)}\n"

    def _build(self, output, *what, **how):
        """Hundreds of tests ask for the same stand-ins, so each is compiled once in a process."""
        if "flags" in how:  # these may name files, whose contents are not in the key
            self._compile(output, *what, **how)
            return

        key = repr((what, how))
        if key not in _COMPILED:
            self._compile(output, *what, **how)
            _COMPILED[key] = output.read_bytes()
            return

        output.write_bytes(_COMPILED[key])
        output.chmod(0o755)

    def _compile(
        self,
        output,
        defines,
        flags,
        version,
        /,
        *,
        needs=None,
        uses=(),
        text="",
        source="",
        **paths,
    ):
        """`needs` gives each soname's functions, as `f` or `f@VERSION`.

        `uses` are linked against nothing.
        """
        with tempfile.TemporaryDirectory() as scratch:
            called = list(uses)
            for soname, symbols in (needs or {}).items():
                names = [symbol.partition("@")[0] for symbol in symbols]
                tag = next((symbol.partition("@")[2] for symbol in symbols if "@" in symbol), None)
                stub = Path(scratch, os.path.basename(soname))
                self._build(stub, names, ["-shared", f"-Wl,-soname,{soname}"], tag)
                flags = [*flags, "-Wl,--no-as-needed", str(stub)]
                called += names
            if version:
                Path(scratch, "map").write_text(f"{version} {{ global: *; }};")
                flags = [*flags, f"-Wl,--version-script={scratch}/map"]
            for kind, tags in (("rpath", "--disable-new-dtags"), ("runpath", "--enable-new-dtags")):
                flags = [*flags, f"-Wl,{tags},-rpath,{paths.pop(kind)}"] if kind in paths else flags
            code = "".join(f"int {name}(void) {{ return 0; }}\n" for name in defines)
            code += "".join(f"int {name}(void);\n" for name in called)
            code += (
                "__attribute__((used)) static void calls(void) {"
                + "".join(f"{n}();" for n in called)
                + "}\n"
            )
            code += f'__attribute__((used)) static const char text[] = "{text}";\n' + source
            command = [
                need_tool("gcc"),
                "-fPIC",
                "-o",
                output,
                "-xc",
                "-",
                "-xnone",
                *flags,
                *paths.pop("flags", ()),
            ]
            assert not paths, paths
            subprocess.run(command, input=code, text=True, check=True)
