"""Finishes the lists of AMD GPU code. The collector has no zstd, so it sends the start of each such bundle."""

from __future__ import annotations

import base64
from dataclasses import replace

import zstandard

from envcheck.core.facts.device import DeviceCode
from envcheck.core.facts.target import Facts
from envcheck.core.formats.gpu_code import CodeError, Listing, Span
from envcheck.core.formats.offload_bundle import MAX_TABLE, read_table

# Clang's window can be as large as the bundle. It is reserved, and only the first blocks are written to it.
_MAX_WINDOW = 1 << 31


def unpack_bundles(facts: Facts) -> Facts:
    if facts.device is None:
        return facts
    libraries = (
        found for found in map(_unpack, facts.device.libraries) if found.code or found.unknown
    )
    return replace(facts, device=replace(facts.device, libraries=tuple(libraries)))


def _unpack(library: DeviceCode) -> DeviceCode:
    if not library.packed:
        return library
    listing = Listing(library.code, library.unknown)
    decompressor = zstandard.ZstdDecompressor(max_window_size=_MAX_WINDOW)
    for start in library.packed:
        try:
            with decompressor.stream_reader(base64.b64decode(start)) as reader:
                read_table(Span.of(reader.read(MAX_TABLE)), listing)
        except (CodeError, zstandard.ZstdError) as error:
            listing.doubt(f".hip_fatbin: in a compressed bundle, {error}")
    return replace(library, code=listing.code, unknown=listing.unknown, packed=())
