"""Completes the lists of AMD GPU code in the facts.

The collector has no zstd, so it sends the start of each compressed bundle to be read here.
"""

from __future__ import annotations

import base64
from dataclasses import replace

import zstandard

from envcheck.core.facts.device import DeviceCode
from envcheck.core.facts.target import Facts
from envcheck.core.formats.gpu_code import CodeError, Listing, Span
from envcheck.core.formats.offload_bundle import MAX_TABLE, read_table

# Clang's window can be as large as the bundle. The memory is only reserved, and no more than the
# first blocks are written to it.
_MAX_WINDOW = 1 << 31


def unpack_bundles(facts: Facts) -> Facts:
    """Return the facts with compressed bundles read, less the libraries that have no GPU code."""
    if facts.device is None:
        return facts

    libraries = []
    for library in facts.device.libraries:
        unpacked = _unpack_library(library)
        if unpacked.code or unpacked.unknown:
            libraries.append(unpacked)

    device = replace(facts.device, libraries=tuple(libraries))
    return replace(facts, device=device)


def _unpack_library(library: DeviceCode) -> DeviceCode:
    if not library.packed:
        return library

    listing = Listing(library.code, library.unknown)
    decompressor = zstandard.ZstdDecompressor(max_window_size=_MAX_WINDOW)
    for encoded_start in library.packed:
        try:
            with decompressor.stream_reader(base64.b64decode(encoded_start)) as reader:
                table = reader.read(MAX_TABLE)
            read_table(Span.of(table), listing)
        except (CodeError, zstandard.ZstdError) as error:
            listing.mark_incomplete(f".hip_fatbin: in a compressed bundle, {error}")

    return replace(library, code=listing.code, unknown=listing.unknown, packed=())
