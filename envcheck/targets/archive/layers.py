"""One layer: its entries, its files' contents and its digests."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Protocol

from envcheck.core.filesystem import Blob
from envcheck.errors import TargetError
from envcheck.targets.archive.limits import Limits
from envcheck.targets.archive.spool import Spool
from envcheck.targets.archive.streams import Digests, Stream, chunks, decompressed, naming
from envcheck.targets.archive.tar import Part, read_entries
from envcheck.targets.archive.tar_index import MAX_ENTRIES, MAX_IN_A_LAYER, Entry, too_many_files

_HASHED_AT_ONCE = 8 << 20  # each chunk costs two waits for the interpreter's lock


@dataclass(frozen=True)
class Wanted:
    """A layer, as the image describes it."""

    path: str
    diff_id: str  # the digest of its tar
    digest: str | None = None  # of the file as it is stored
    size: int | None = None

    @property
    def algorithms(self) -> list[str]:
        return [digest.partition(":")[0] for digest in (self.diff_id, self.digest) if digest]


class Layer(Protocol):
    known_entries: int  # how many it has, if it has been read already

    def entries(self) -> Iterator[tuple[str, Entry]]: ...

    def contents(self, entry: Entry) -> Blob: ...

    def check(self, wanted: Wanted) -> None:
        """Raises TargetError if a digest is wrong. This may take long, and runs beside the collector."""


class PlainLayer:
    """Read where it lies."""

    known_entries = 0

    def __init__(self, tar: Blob, limits: Limits) -> None:
        self._tar = tar
        self._limits = limits

    def entries(self) -> Iterator[tuple[str, Entry]]:
        return read_entries(self._tar, end_mark=False, watch=self._limits.watch)

    def contents(self, entry: Entry) -> Blob:
        return Part(self._tar, entry.offset, entry.size)

    def check(self, wanted: Wanted) -> None:
        digests = Digests(wanted.algorithms)
        source = chunks(self._tar, 0, self._tar.size, _HASHED_AT_ONCE)
        with ThreadPoolExecutor(1) as reader:
            for _ in digests.passing(_one_ahead(source, reader)):
                self._limits.go_on()
        for expected in filter(None, (wanted.digest, wanted.diff_id)):
            digests.check(expected)


class SpooledLayer:
    """Read once, from start to end. `method` is its compression, if it has any."""

    def __init__(
        self,
        stored: Iterable[bytes],
        method: str | None,
        algorithms: Sequence[str],
        spool: Spool,
        limits: Limits,
    ) -> None:
        self._stored = self._tar = Digests(algorithms)
        source = self._stored.passing(stored)
        if method:
            self._tar = Digests(algorithms)
            source = self._tar.passing(decompressed(source, method, limits))
        stream = Stream(source)
        self.known_entries = 0
        for path, entry in counted(
            read_entries(stream, end_mark=False, watch=limits.watch), limits
        ):
            self.known_entries += 1
            with naming(path):
                spool.add(path, entry, stream)
        stream.finish()
        self.entries, self.contents = spool.entries, spool.contents

    def check(self, wanted: Wanted) -> None:
        if wanted.digest:
            self._stored.check(wanted.digest)
        self._tar.check(wanted.diff_id, "its" if self._tar is self._stored else "decompressed, its")


def _one_ahead(source: Iterator[bytes], reader: ThreadPoolExecutor) -> Iterator[bytes]:
    """A digest cannot be split between cores, so its core does nothing else."""
    coming = reader.submit(next, source, b"")
    while chunk := coming.result():
        coming = reader.submit(next, source, b"")
        yield chunk


def counted(entries: Iterable[tuple[str, Entry]], limits: Limits) -> Iterator[tuple[str, Entry]]:
    """The index sees a compressed tar only once all of it has passed, so what it must refuse is refused here."""
    for number, each in enumerate(entries):
        if number == MAX_IN_A_LAYER or next(limits.entries) >= MAX_ENTRIES:
            raise too_many_files()
        yield each


def check_size(found: int, expected: int | None) -> None:
    if expected is not None and found != expected:
        state = "is cut off" if found < expected else "is damaged"
        raise TargetError(f"it {state}: it has {found:,} bytes, and should have {expected:,}")
