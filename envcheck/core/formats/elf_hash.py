"""The GNU hash table of an ELF file, which tells where a symbol of some name may be."""

from __future__ import annotations

import functools
from array import array

from envcheck.core.filesystem import Blob
from envcheck.core.formats.elf import ElfError, read_bytes, unpack

MAX_CHAIN = 4096  # linkers keep a hash chain to a few dozen

_MAX_DIGITS = 512  # `int` refuses longer numbers, from a limit that may be as low as 640
# A table for `bytes.translate` that keeps the lowest bit, which marks the end of a hash chain
_LOWEST_BIT = bytes(byte & 1 for byte in range(256))


@functools.lru_cache(maxsize=1 << 16)
def gnu_hash(name: str) -> int:
    """Return the hash that starts at 5381, and is `hash * 33 + byte` after each byte of the name.

    So the bytes are the digits of a number in base 33. `int` works that out six times faster than
    a loop, if it gets their high and their low hex digits apart.
    """
    data = name.encode("utf-8", "surrogateescape")

    value = 5381
    for start in range(0, len(data), _MAX_DIGITS):
        part = data[start : start + _MAX_DIGITS]
        digits = part.hex()
        number = 16 * int(digits[::2], 33) + int(digits[1::2], 33)
        value = (value * 33 ** len(part) + number) & 0xFFFFFFFF

    return value


class GnuHashTable:
    """The buckets and chains of a table, kept in memory."""

    def __init__(self, blob: Blob, offset: int) -> None:
        bucket_count, first_hashed, bloom_words = unpack("<III", blob, offset)
        buckets_offset = offset + 16 + 8 * bloom_words

        self._first_hashed: int = first_hashed
        self._buckets = array("I", read_bytes(blob, buckets_offset, 4 * bucket_count))
        self._chains = array("I")

        last_chain = max(self._buckets, default=0)
        if last_chain >= max(first_hashed, 1):
            chains_offset = buckets_offset + 4 * bucket_count
            self._chains.frombytes(_read_chains(blob, chains_offset, last_chain - first_hashed))

    @property
    def symbol_count(self) -> int:
        """The number of the file's symbols, or 0 if it exports none and the table cannot tell."""
        if not self._chains:
            return 0
        return self._first_hashed + len(self._chains)

    def find(self, name: str) -> list[int]:
        """Return the positions of the symbols whose name has the same hash."""
        chains = self._chains
        if not chains:
            return []

        name_hash = gnu_hash(name)
        index = self._buckets[name_hash % len(self._buckets)] - self._first_hashed

        # An entry of a chain is a symbol's hash, except that its lowest bit ends the chain.
        positions = []
        while index >= 0:
            entry = chains[index]
            if entry ^ name_hash <= 1:
                positions.append(index + self._first_hashed)
            if entry & 1:
                break
            index += 1

        return positions


def _read_chains(blob: Blob, offset: int, last_chain: int) -> bytes:
    """Return all chains of a table, given the index at which the last one starts."""
    for last_index in range(last_chain, last_chain + MAX_CHAIN):
        (entry,) = unpack("<I", blob, offset + 4 * last_index)
        if entry & 1:
            break
    else:
        raise ElfError("its symbol hash table is not terminated")

    chains = read_bytes(blob, offset, 4 * (last_index + 1))

    # Refuse any overlong chain now, or each lookup would walk through the damage.
    end_marks = chains[::4].translate(_LOWEST_BIT)
    if bytes(MAX_CHAIN) in end_marks:
        raise ElfError("its symbol hash table is not terminated")
    return chains
