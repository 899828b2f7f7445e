"""ELF files, GPU code and the loader's cache."""

import base64
import contextlib
from dataclasses import replace

from envcheck.core.facts.device import Device, DeviceCode
from envcheck.core.facts.target import Facts
from envcheck.core.formats.elf import ElfError, read_elf, read_sections
from envcheck.core.formats.elf_symbols import Symbols
from envcheck.core.formats.fatbin import read_fatbins
from envcheck.core.formats.gpu_code import CodeError, Listing, Span
from envcheck.core.formats.ld_cache import CacheError, read_cache
from envcheck.core.formats.offload_bundle import kpack_paths, read_bundles
from envcheck.targets.transport.amd_bundles import unpack_bundles
from tests.fuzz.harness import Memory, harness
from tests.support.device import compress, container, entry, group, kpack_reference, plain_bundle
from tests.support.glibc import find_ldconfig
from tests.support.linker import Linker, Module, run

_PROVIDER = Module("libp.so.1", ("V1", "V2"), ("f@@V1", "d@@V2", "t@@V1"))
_USES = (("f", "call"), ("d", "address"), ("t", "address"), ("optional", "weak"))
_DEFINES = ("plain", "both@X1", "both@@X2", "data")
_PLAIN = plain_bundle("gfx90a:xnack+", "gfx942")


def _libraries(folder):
    """Without padding between segments, so that most changes hit a table."""
    linker, tight = (
        Linker(folder),
        ("-s", "-z", "noseparate-code", "-z", "norelro", "-z", "max-page-size=64"),
    )
    library = Module(
        "libx.so.2", ("X1", "X2"), _DEFINES, _USES, (_PROVIDER,), runpath="$ORIGIN:/opt/x"
    )
    styles = [
        replace(library, options=(*tight, f"--hash-style={style}")) for style in ("gnu", "sysv")
    ]
    silent = Module(uses=_USES, needs=(_PROVIDER,), options=(*tight, "--hash-style=gnu"))
    program = linker.program(Module(uses=_USES[:2], needs=(_PROVIDER,), options=tight))
    return [*map(linker.library, (*styles, silent)), program]


def _caches(folder):
    linker = Linker(folder)
    for name in ("lib/libx.so.1", "lib/glibc-hwcaps/x86-64-v2/libx.so.1", "lib/liby.so.2"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(linker.library(Module(name.rpartition("/")[2], libc=True)))
    for layout in ("new", "compat", "old"):
        run(find_ldconfig(), "-r", folder, "-X", "-c", layout, "-C", f"/{layout}", "/lib")
    return [(folder / layout).read_bytes() for layout in ("new", "compat", "old")]


@harness(_libraries, ElfError)
def elf(data):
    blob = Memory(data, reads=5000 + 2 * len(data))
    parsed = read_elf(blob)
    with contextlib.suppress(ElfError):
        read_sections(blob)
    symbols = Symbols(blob, parsed)
    assert len(symbols.references(blob)) <= len(data) // 24
    for name in ("plain", "both", "data", "absent"):
        list(symbols.definitions(blob, name))
    symbols.find_relocated(blob)
    symbols.read_string_table(blob)


@harness(
    [container(entry("sm_80"), group(entry("sm_90a"), entry("compute_90:8.4"))) * 2], CodeError
)
def fatbin(data):
    listing = Listing()
    read_fatbins(Span.of(data), listing)
    assert len(listing.code) <= len(data) // 48


@harness(
    [_PLAIN * 2, *(compress(_PLAIN, n, how) * 2 for n in (1, 2, 3) for how in ("zlib", "zstd"))],
    CodeError,
)
def offload_bundle(data):
    """The collector's half, then the host's."""
    listing, starts = Listing(), []
    read_bundles(Span.of(data), listing, lambda start: starts.append(start.read(0, start.size)))
    packed = tuple(base64.b64encode(start).decode() for start in starts)
    sent = Facts(
        device=Device((DeviceCode("/lib.so", "rocm", listing.code, listing.unknown, packed),))
    )
    for found in unpack_bundles(sent).device.libraries:
        assert not found.packed
        assert all(code.target.startswith("gfx") for code in found.code)


@harness([kpack_reference("../.kpack/a_@GFXARCH@.kpack", "x" * 300 + ".kpack")])
def kpack(data):
    assert all(path.encode() in data for path in kpack_paths(data))


@harness(_caches, CacheError)
def ld_cache(data):
    assert len(read_cache(data)) <= len(data) // 12
