"""The files that an image is stored as, in a folder, a tar or a compressed tar."""

from __future__ import annotations

import contextlib
import os
import posixpath
import re

from envcheck.core.tree import FILE, Blob, FolderTree, Tree
from envcheck.errors import TargetError
from envcheck.targets.archives.layers import Layer, PlainLayer, SpooledLayer, Wanted, check_size, counted
from envcheck.targets.archives.limits import Limits
from envcheck.targets.archives.needed import HEAD
from envcheck.targets.archives.spool import NoRoom, Spool
from envcheck.targets.archives.streams import Stream, chunks, compression, decompressed, is_tar, naming
from envcheck.targets.tar import TarTree, open_tar, read_entries
from envcheck.targets.tar_index import Entry, Index, TooLarge

NO_IMAGE = (
    "it is no image. envcheck reads `docker save` archives, OCI tars and layouts, and tars of a root file system, "
    "each plain or compressed with gzip or zstd."
)
MAX_LAYERS = 512  # each has a temporary file. Docker's overlay driver stops at 128
_LAYER_PATH = re.compile(r"/(blobs/)?([^/]+/)?[^/]+")
_ROOT_PATH = re.compile(r"/(usr|etc|bin|lib|opt)(/|$)")


class Store:
    """Open until `stack` is left. Raises TargetError, OSError or Unreadable."""

    def __init__(self, path: str, stack: contextlib.ExitStack) -> None:
        self._stack = stack
        self._passed: dict[object, Layer | TargetError] = {}  # the layers of a compressed tar, by identity
        self._limits: Limits | None = None
        self.tree: Tree = FolderTree(path) if os.path.isdir(path) else self._open_file(path)

    def limits(self, stored: int) -> Limits:
        """A compressed tar has drawn on them already."""
        self._limits = self._limits or Limits(stored)
        return self._limits

    def size(self, path: str) -> int:
        node = self.tree.stat(path)
        if node is None or node.kind != FILE:
            raise TargetError("it is missing from the archive")
        return node.size

    def layer(self, wanted: Wanted, limits: Limits) -> Layer:
        """May be called from several threads, and decompresses the layer if it has to."""
        check_size(self.size(wanted.path), wanted.size)
        node = self.tree.stat(wanted.path)
        passed = self._passed.get(node and node.identity)
        if isinstance(passed, TargetError):
            raise passed
        if passed:
            return passed
        blob = self._stack.enter_context(self.tree.open(wanted.path))
        method = compression(blob.read(0, HEAD))
        if method is None:
            return PlainLayer(blob, limits)
        return SpooledLayer(chunks(blob, 0, blob.size), method, wanted.algorithms, self._spool(limits), limits)

    def _spool(self, limits: Limits) -> Spool:
        return self._stack.enter_context(contextlib.closing(Spool(limits)))

    def _open_file(self, path: str) -> Tree:
        file = self._stack.enter_context(open(path, "rb"))  # noqa: SIM115
        whole = Blob(file.fileno(), os.fstat(file.fileno()).st_size)
        method = compression(whole.read(0, HEAD))
        if method is None:
            return open_tar(file)
        limits = self.limits(whole.size)
        stream = Stream(decompressed(chunks(whole, 0, whole.size), method, limits))
        _expect_tar(stream.read(0, HEAD))
        spool, index = self._spool(limits), Index()
        self._pass_through(stream, spool, limits)
        index.add_layer(spool.entries())
        return TarTree(index, [spool.contents])

    def _pass_through(self, stream: Stream, spool: Spool, limits: Limits) -> None:
        """The manifest comes last, so whatever looks like a layer is taken in as one on the way."""
        is_root = False
        for name, entry in counted(read_entries(stream), limits):
            path = posixpath.normpath("/" + name.lstrip("/"))
            is_root = is_root or bool(_ROOT_PATH.match(path))
            with naming(name):
                may_be = not is_root and entry.kind == FILE and not entry.sparse and _LAYER_PATH.fullmatch(path)
                head = stream.read(entry.offset, min(HEAD, entry.size)) if may_be else b""
                is_layer = bool(is_tar(head) or compression(head) or (head and not any(head)))
                place = spool.add(name, entry, stream, contents=not is_layer).offset
                if is_layer:
                    self._passed[0, place] = self._take_in(path, entry, stream, compression(head), limits)
        stream.finish()

    def _take_in(
        self, path: str, entry: Entry, outer: Stream, method: str | None, limits: Limits
    ) -> Layer | TargetError:
        """A fault counts only if the image turns out to use this file."""
        if len(self._passed) == MAX_LAYERS:
            raise TooLarge(f"the archive has more than the limit of {MAX_LAYERS} layers")
        limits.expansion.expect(entry.size)
        algorithms = ["sha256", "sha512"] if "/sha512/" in path else ["sha256"]
        stored = chunks(outer, entry.offset, entry.size)
        try:
            return SpooledLayer(stored, method, algorithms, self._spool(limits), limits)
        except TargetError as error:
            if outer.failure or isinstance(error, (TooLarge, NoRoom)):
                raise
            return error


def check_start(path: str) -> None:
    """Refuses a file that is plainly no archive. Raises TargetError or OSError."""
    if not os.path.isfile(path):
        raise TargetError("it is no regular file, and an archive is read by offset. Save it to a file.")
    with open(path, "rb") as file:
        head = file.read(HEAD)
    if not compression(head):
        _expect_tar(head)


def _expect_tar(head: bytes) -> None:
    if not is_tar(head):
        raise TargetError(NO_IMAGE if head else f"it is empty, so {NO_IMAGE}")
