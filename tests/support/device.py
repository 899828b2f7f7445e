"""Stand-in GPU code: the tables that compilers write, around payloads that hold nothing.

`fatbin` and `bundle` give C source, to pass as `source=`. Several may be joined, as a linker joins
object files.
"""

import struct
import zlib

import zstandard

PTX, CUBIN = 1, 2
SUFFIX_FLAGS = {"a": 0x100000, "f": 0x200000}
BUNDLE_MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"
HOST_ID = b"host-x86_64-unknown-linux-gnu-"


def fatbin(*targets):
    """`sm_80`, `sm_90a` and `sm_100f` are cubins; `compute_90:8.4` is sm_90's PTX, in ISA 8.4."""
    return section(".nv_fatbin", container(*map(entry, targets)))


def bundle(*targets, compressed=False):
    """Targets are such as `gfx942` and `gfx90a:xnack+`."""
    plain = plain_bundle(*targets)
    return section(".hip_fatbin", compress(plain) if compressed else plain, align=4096)


def section(name, data, align=8):
    rows = (",".join(map(str, data[start : start + 64])) for start in range(0, len(data), 64))
    lines = [
        f'.pushsection {name},\\"a\\"',
        f".balign {align}",
        *(f".byte {row}" for row in rows),
        ".popsection",
    ]
    return "__asm__(" + "".join(f'"{line}\\n"\n' for line in lines) + ");\n"


def container(*entries):
    body = b"".join(entries)
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(body)) + body


def entry(target, kind=None, payload=bytes(8)):
    name, _, isa = target.partition(":")
    prefix, _, number = name.partition("_")
    kind = kind or {"sm": CUBIN, "compute": PTX}[prefix]
    major, minor = map(int, (isa or ("8.0" if kind == PTX else "1.7")).split("."))
    flags = 0x11 | SUFFIX_FLAGS.get(number[-1], 0)
    fields = (kind, 0x101, 64, len(payload), minor, major, int(number.rstrip("af")), flags)
    return struct.pack("<HHIQ8xHHI8xQ16x", *fields) + payload


def group(*members, count=None):
    table = b"".join(member[:64] for member in members)
    fixed = struct.pack("<HHIQ48x", 0x100, 0x101, 72 + len(table), 8)
    return (
        fixed
        + struct.pack("<II", len(members) if count is None else count, 8 + len(table))
        + table
        + bytes(8)
    )


def plain_bundle(*targets, payload=bytes(8), prefix="hipv4-amdgcn-amd-amdhsa--"):
    codes = {HOST_ID: b"", **{(prefix + target).encode(): payload for target in targets}}
    table = BUNDLE_MAGIC + struct.pack("<Q", len(codes))
    offset = len(table) + sum(24 + len(name) for name in codes)
    for name, code in codes.items():
        table += struct.pack("<QQQ", offset, len(code), len(name)) + name
        offset += len(code)
    return table + b"".join(codes.values())


def compress(plain, version=2, method="zstd"):
    packed = zlib.compress(plain) if method == "zlib" else zstandard.compress(plain)
    sizes = {
        1: struct.pack("<I", len(plain)),
        2: struct.pack("<II", 24 + len(packed), len(plain)),
        3: struct.pack("<QQ", 32 + len(packed), len(plain)),
    }
    return (
        b"CCOB" + struct.pack("<HH", version, method == "zstd") + sizes[version] + bytes(8) + packed
    )


def kpack_reference(*paths):
    """A MessagePack map, as in `.rocm_kpack_ref`."""

    def text(value):
        size = len(value)
        head = bytes(
            [0xA0 + size]
            if size < 32
            else [0xD9, size]
            if size < 256
            else [0xDA, size >> 8, size & 255]
        )
        return head + value.encode()

    searched = text("kpack_search_paths") + bytes([0x90 + len(paths)]) + b"".join(map(text, paths))
    return b"\x82" + searched + text("kernel_name") + text("lib/libkernels.so")


NATIVE = "trainer/_native.abi3.so"
