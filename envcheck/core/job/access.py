"""What a user may read, execute and write, by the owners and modes of the files."""

from __future__ import annotations

import contextlib
import posixpath

from envcheck.core.filesystem import DIRECTORY, LINK, MAX_LINKS, FileInfo, FileSystem, Unreadable
from envcheck.core.job.accounts import try_find_account

READ, WRITE, EXECUTE = 4, 2, 1
REACH = 0  # only the directories on the way to a file must be open

_OWNER_SHIFT = 6
_GROUP_SHIFT = 3


class Access:
    """The permissions of one user. Root, and a user who cannot be told, may do anything."""

    def __init__(self, tree: FileSystem, user: str) -> None:
        self._tree = tree
        self._account = try_find_account(tree, user) if user else None

    @property
    def is_restricted(self) -> bool:
        return self._account is not None and self._account.uid != 0

    def find_barrier(self, path: str, permission: int) -> str | None:
        """Return the file or directory that denies this use of a path, if one does.

        To write a path that does not exist is to create it, with its directories.
        """
        if self.is_restricted:
            with contextlib.suppress(Unreadable):
                return self._walk(path, permission)
        return None

    def _walk(self, path: str, permission: int) -> str | None:
        current = "/"
        remaining = path.split("/")[::-1]
        link_count = 0

        while remaining and link_count <= MAX_LINKS:
            name = remaining.pop()
            if not name:
                continue
            if self._denies(current, EXECUTE):
                return current

            child = posixpath.normpath(posixpath.join(current, name))
            info = self._tree.lstat(child)
            if info is None:
                is_denied = permission == WRITE and self._denies(current, WRITE)
                return current if is_denied else None

            if info.kind == LINK:
                link_count += 1
                remaining += info.target.split("/")[::-1]
                current = "/" if info.target.startswith("/") else current
            elif remaining and info.kind != DIRECTORY:
                return None
            else:
                current = child

        return current if not remaining and self._denies(current, permission) else None

    def _denies(self, path: str, permission: int) -> bool:
        info = self._tree.lstat(path)
        return info is not None and self._list_permissions(info) & permission != permission

    def _list_permissions(self, info: FileInfo) -> int:
        if self._account is None or info.mode is None or info.owner is None:
            return READ | WRITE | EXECUTE

        uid, gid = info.owner
        if uid == self._account.uid:
            return info.mode >> _OWNER_SHIFT
        if gid in self._account.groups:
            return info.mode >> _GROUP_SHIFT
        return info.mode
