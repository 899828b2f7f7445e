"""Small shared libraries and programs, described as data and built by gcc and GNU ld for x86-64.

A symbol's first letter gives its type: `d` is data, `t` is thread-local, and any other is a
function. Each definition and use is compiled once, so a further library costs one run of the
linker.
"""

from __future__ import annotations

import io
import platform
import random
import struct
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

from tests.support.needs import need_tool

SOURCES = Path(__file__).with_name("oracle")
DT_RPATH, DT_AUDIT = 15, 0x6FFFFEFC
VER_FLG_WEAK = 2


@dataclass(frozen=True)
class Module:
    """A library, or the program."""

    soname: str | None = None
    versions: tuple[str, ...] = ()
    defines: tuple[str, ...] = ()  # `f`, `f@@V1` (the default version) or `f@V1` (a hidden one)
    uses: tuple[tuple[str, str], ...] = ()  # a symbol, and how: call, address or weak
    needs: tuple[Module, ...] = ()  # as they were at link time; each soname becomes a DT_NEEDED
    rpath: str | None = None
    runpath: str | None = None
    libc: bool = False
    weak_versions: bool = False  # the loader goes on without the versions that it needs
    options: tuple[str, ...] = ()  # for ld


def run(*command: str | Path, text: str | None = None) -> str:
    done = subprocess.run(
        command, input=text, capture_output=True, text=True, timeout=120, check=False
    )
    assert done.returncode == 0, f"{command} failed: {done.stderr}"
    return done.stdout


class Linker:
    def __init__(self, folder: Path) -> None:
        if platform.machine() != "x86_64" or platform.libc_ver()[0] != "glibc":
            pytest.skip("these files are built for glibc on x86-64")
        need_tool("gcc")
        need_tool("ld", "binutils")
        self._folder = folder
        self._made: dict[object, Path] = {}
        self._libc = run("gcc", "-print-file-name=libc.so.6").strip()

    def library(self, module: Module) -> bytes:
        output = self._folder / "output"
        inputs = [*self._inputs(module, "-fPIC"), *([self._libc] if module.libc else [])]
        run("ld", "-shared", "-e", "hooks", "-o", output, *inputs, *self._options(module))
        return _finish(output.read_bytes(), module)

    def program(self, module: Module, *, pie: bool = True) -> bytes:
        """The driver, with the module linked in.

        Data that it uses is copied into it, as in any program.
        """
        output = self._folder / "output"
        options = [*self._options(module), "--export-dynamic", "--allow-shlib-undefined"]
        driver = self._compile('#include "driver.c"', "-fPIE")
        inputs = [driver, "-Wl,--no-as-needed", *self._inputs(module, "-fPIE")]
        passed = [word for option in options for word in ("-Xlinker", option)]
        run(
            "gcc",
            "-fno-use-linker-plugin",
            "-pie" if pie else "-no-pie",
            "-o",
            output,
            *inputs,
            *passed,
        )
        return _finish(output.read_bytes(), module)

    def library_32(self, soname: str) -> bytes:
        output = self._folder / "output"
        code = self._compile("int narrow;", "-m32")
        run("ld", "-m", "elf_i386", "-shared", "-soname", soname, "-o", output, code)
        return output.read_bytes()

    def debug_information(self, library: Path) -> bytes:
        output = self._folder / "output"
        run("objcopy", "--only-keep-debug", library, output)
        return output.read_bytes()

    def _inputs(self, module: Module, model: str) -> list[Path]:
        sources = [
            '#include "hooks.c"',
            *map(_definition, module.defines),
            *(_use(*use) for use in module.uses),
        ]
        return [
            *(self._compile(source, model) for source in sources),
            *map(self._stub, module.needs),
        ]

    def _options(self, module: Module) -> list[str]:
        options = ["-z", "lazy", "-z", "start-stop-visibility=hidden", *module.options]
        if module.soname is not None:
            options += ["-soname", module.soname]
        if module.versions:
            options += ["--version-script", str(self._script(module.versions))]
        if module.runpath is not None:
            options += ["--enable-new-dtags", "-rpath", module.runpath]
            if (
                module.rpath is not None
            ):  # ld writes only one of the two; `_finish` renames this tag
                options += ["--audit", module.rpath]
        elif module.rpath is not None:
            options += ["--disable-new-dtags", "-rpath", module.rpath]
        return options

    def _compile(self, source: str, model: str) -> Path:
        if (source, model) not in self._made:
            output = self._next(".o")
            # gnu2 is the default dialect on Arm. It puts thread-local symbols among the lazy
            # relocations.
            flags = [model, "-mtls-dialect=gnu2", "-fplt", "-fno-stack-protector", f"-I{SOURCES}"]
            run("gcc", "-c", *flags, "-o", output, "-xc", "-", text=source)
            self._made[source, model] = output
        return self._made[source, model]

    def _stub(self, module: Module) -> Path:
        if module not in self._made:
            data = self.library(module)
            self._made[module] = self._next(".so")
            self._made[module].write_bytes(data)
        return self._made[module]

    def _script(self, versions: tuple[str, ...]) -> Path:
        path = self._folder / f"{'-'.join(versions)}.map"
        path.write_text("".join(f"{version} {{}};\n" for version in versions))
        return path

    def _next(self, suffix: str) -> Path:
        return self._folder / f"{len(self._made)}{suffix}"


def _definition(symbol: str) -> str:
    name = symbol.replace("@", "_")
    source = {"d": f"int {name} = 7;", "t": f"__thread int {name};"}.get(
        name[0], f"void {name}(void) {{}}"
    )
    return source + (f'__asm__(".symver {name}, {symbol}, remove");' if "@" in symbol else "")


def _use(name: str, how: str) -> str:
    declared = {"d": f"int {name}", "t": f"__thread int {name}"}.get(name[0], f"void {name}(void)")
    if how == "call":
        return (
            f'#include "hooks.h"\n{declared}; '
            f'static void make(void) {{ {name}(); }} CALL("{name}", make);'
        )
    weak = "__attribute__((weak))" if how == "weak" else ""
    return (
        f"extern {weak} {declared}; "
        f"__attribute__((used)) static void *use(void) {{ return &{name}; }}"
    )


def _finish(data: bytes, module: Module) -> bytes:
    """What ld has no option for."""
    if module.rpath is not None and module.runpath is not None:
        data = data.replace(struct.pack("<Q", DT_AUDIT), struct.pack("<Q", DT_RPATH))
    needs = (
        ELFFile(io.BytesIO(data)).get_section_by_name(".gnu.version_r")
        if module.weak_versions
        else None
    )
    if needs is not None:
        at = needs["sh_offset"]
        for library, _ in needs.iter_versions():
            for position in range(library["vn_cnt"]):
                data = patched(
                    data,
                    at + library["vn_aux"] + 16 * position + 4,
                    struct.pack("<H", VER_FLG_WEAK),
                )
            at += library["vn_next"]
    return data


def patched(data: bytes, offset: int, new: bytes) -> bytes:
    return data[:offset] + new + data[offset + len(new) :]


def damaged(data: bytes, chance: random.Random, spans: list[range]) -> bytes:
    """Cut short, or with a few values overwritten in the spans that matter."""
    if chance.random() < 0.1:
        return data[: chance.randrange(len(data))]
    for _ in range(chance.randint(1, 4)):
        width = chance.choice((1, 2, 4, 8))
        value = chance.choice(
            (bytes(width), b"\xff" * width, b"\1".ljust(width, b"\0"), chance.randbytes(width))
        )
        data = patched(data, chance.choice(chance.choice(spans)) // width * width, value)
    return data


def without_sections(data: bytes) -> bytes:
    return patched(patched(data, 40, bytes(8)), 58, bytes(6))
