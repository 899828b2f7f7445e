"""The readers of fat binaries and offload bundles, on made-up and on damaged bytes."""

import base64
import random

import pytest
import zstandard

from envcheck.core.facts.device import Device, DeviceCode
from envcheck.core.facts.target import Facts
from envcheck.core.formats.fatbin import read_fatbins
from envcheck.core.formats.gpu_code import CodeError, Listing, Span
from envcheck.core.formats.offload_bundle import kpack_paths, read_bundles
from envcheck.targets.transport.amd_bundles import unpack_bundles
from tests.support.device import compress, container, entry, group, kpack_reference, plain_bundle
from tests.support.linker import patched

NOISE = random.Random(0).randbytes(400_000)
COMPRESSIONS = [(version, method) for version in (1, 2, 3) for method in ("zlib", "zstd")]


def fatbins(data):
    listing = Listing()
    try:
        read_fatbins(Span.of(data), listing)
    except CodeError as error:
        listing.mark_incomplete(str(error))
    return [
        f"{code.kind} {code.target} {code.ptx_version}".strip() for code in listing.code
    ], listing.unknown


def bundles(data):
    """Through the collector's half, then the host's."""
    listing, starts = Listing(), []
    try:
        read_bundles(Span.of(data), listing, lambda start: starts.append(start.read(0, start.size)))
    except CodeError as error:
        listing.mark_incomplete(str(error))
    packed = tuple(base64.b64encode(start).decode() for start in starts)
    sent = Facts(
        device=Device((DeviceCode("/lib.so", "rocm", listing.code, listing.unknown, packed),))
    )
    (found,) = unpack_bundles(sent).device.libraries or [DeviceCode("/lib.so", "rocm")]
    assert found.packed == ()
    return [code.target for code in found.code], found.unknown


def padded(*parts):
    return b"".join(part + bytes(-len(part) % 4096) for part in parts)


def test_containers_are_united_and_the_oldest_ptx_is_kept():
    first = container(*map(entry, ("sm_100f", "sm_90a", "compute_90:8.10", "compute_90a:8.7")))
    second = container(*map(entry, ("sm_80", "sm_90a", "compute_90:8.4")), entry("sm_120", kind=8))
    cubins = ["cubin sm_80", "cubin sm_90a", "cubin sm_100f"]
    assert fatbins(first + bytes(24) + container() + second) == (
        [*cubins, "lto sm_120", "ptx sm_90 8.4", "ptx sm_90a 8.7"],
        "",
    )


def test_a_group_is_read_by_its_members():
    data = container(group(entry("sm_80"), entry("sm_90a")), entry("sm_120"))
    assert fatbins(data) == (["cubin sm_80", "cubin sm_90a", "cubin sm_120"], "")


@pytest.mark.parametrize(
    ("odd", "reason"),
    [
        (container(entry("sm_90", kind=0x80)), "kind 0x80"),
        (container(entry("sm_0")), "SM 0"),
        (container(group(group(entry("sm_90")))), "kind 0x100"),
        (patched(container(entry("sm_90")), 4, b"\2"), "version 2"),
    ],
)
def test_what_is_not_known_is_passed_over_and_named(odd, reason):
    code, unknown = fatbins(container(entry("sm_70")) + odd + container(entry("sm_80")))
    assert code == ["cubin sm_70", "cubin sm_80"]
    assert reason in unknown


@pytest.mark.parametrize(
    ("broken", "reason"),
    [
        (b"something else entirely", "no fat binary at byte 88"),
        (container(entry("sm_90"))[:-1], "truncated"),
        (container(entry("sm_90")[:-1]), "truncated"),
        (container(patched(entry("sm_90"), 4, bytes(12))), "damaged"),
        (container(group(entry("sm_90"), count=2**32 - 1)), "truncated"),
        (container(group(entry("sm_90"), entry("sm_100"), count=1)), "unknown layout"),
    ],
)
def test_a_damaged_fatbin_keeps_what_came_before(broken, reason):
    code, unknown = fatbins(container(entry("sm_80")) + broken)
    assert code == ["cubin sm_80"]
    assert reason in unknown


def test_padded_bundles_are_united():
    data = padded(
        plain_bundle("gfx1100", "gfx90a:sramecc+:xnack-"), plain_bundle("gfx10-3-generic", "gfx908")
    )
    assert bundles(data) == (["gfx10-3-generic", "gfx908", "gfx90a:sramecc+:xnack-", "gfx1100"], "")


@pytest.mark.parametrize(
    "name",
    [
        "hip-amdgcn-amd-amdhsa-gfx906",
        "hipv4-amdgcn-amd-amdhsa-unknown-gfx906",
        "hipv4-amdgpu9.06-amd-amdhsa--gfx906",
    ],
)
def test_other_spellings_of_an_id(name):
    assert bundles(plain_bundle(name, prefix="")) == (["gfx906"], "")


@pytest.mark.parametrize(
    ("name", "reason"),
    [("hip-spirv64-amd-amdhsa--amdgcnspirv", "SPIR-V"), ("sycl-other-\N{SNOWMAN}", "sycl-other")],
)
def test_code_for_no_gfx_target_is_unknown(name, reason):
    code, unknown = bundles(plain_bundle(name, "hipv4-amdgcn-amd-amdhsa--gfx942", prefix=""))
    assert code == ["gfx942"]
    assert reason in unknown


@pytest.mark.parametrize(("version", "method"), COMPRESSIONS)
@pytest.mark.parametrize("payload", [b"x", NOISE, bytes(400_000)], ids=["small", "noise", "zeros"])
def test_the_bundle_after_a_compressed_one_is_found(version, method, payload):
    first, last = (
        compress(plain_bundle(name, payload=payload), version, method)
        for name in ("gfx908", "gfx942")
    )
    assert bundles(first + padded(plain_bundle("gfx90a")) + last) == (
        ["gfx908", "gfx90a", "gfx942"],
        "",
    )


def test_a_table_that_spans_zstd_blocks_in_a_frame_with_a_checksum():
    plain, packer = (
        plain_bundle("gfx908", "gfx942"),
        zstandard.ZstdCompressor(write_checksum=True).compressobj(),
    )
    blocks = (
        packer.compress(plain[at : at + 20]) + packer.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)
        for at in range(0, len(plain), 20)
    )
    data = compress(plain, 1)[:20] + b"".join(blocks) + packer.flush()
    assert bundles(data + plain_bundle("gfx1100")) == (["gfx908", "gfx942", "gfx1100"], "")


@pytest.mark.parametrize("method", [None, "zlib", "zstd"])
def test_a_bundle_is_not_read_whole(method):
    plain = plain_bundle("gfx942", payload=NOISE * 10)
    data, lengths = compress(plain, 3, method) if method else plain, []

    def source(offset, length):
        lengths.append(length)
        return data[offset : offset + length]

    read_bundles(Span(source, 0, len(data)), Listing(), lambda start: start.read(0, start.size))
    assert len(data) > len(NOISE)
    assert sum(lengths) < 140_000


@pytest.mark.parametrize(
    ("broken", "reason"),
    [
        (b"something else entirely", "no offload bundle at byte 4096"),
        (plain_bundle("gfx942")[:60], "truncated"),
        (patched(compress(plain_bundle("gfx942")), 4, b"\4"), "version 4"),
        (patched(compress(plain_bundle("gfx942")), 6, b"\2"), "method 2"),
        (patched(compress(plain_bundle("gfx942")), 8, bytes(4)), "truncated"),
        (compress(plain_bundle("gfx942"))[:-1], "truncated"),
        (compress(b"something else entirely"), "in a compressed bundle"),
        (patched(compress(plain_bundle("gfx942"), 2, "zlib"), 24, b"??"), "damaged"),
        (compress(plain_bundle("gfx942"), 1, "zlib")[:-40], "truncated"),
    ],
)
def test_a_damaged_bundle_keeps_what_came_before(broken, reason):
    code, unknown = bundles(padded(plain_bundle("gfx90a")) + broken)
    assert code == ["gfx90a"]
    assert reason in unknown


def test_the_paths_of_a_kpack_reference():
    paths = [
        "../.kpack/a_@GFXARCH@.kpack",
        "../.kpack/blas_lib_@GFXARCH@.kpack",
        "x" * 300 + ".kpack",
    ]
    assert kpack_paths(kpack_reference(*paths)) == paths
