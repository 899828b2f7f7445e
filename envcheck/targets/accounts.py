"""An image's USER, resolved as an engine does (OCI image specification, config.User)."""

from __future__ import annotations

from dataclasses import dataclass

from envcheck.core.filesystem import FileSystem
from envcheck.errors import TargetError


@dataclass(frozen=True)
class Account:
    uid: int = 0
    groups: frozenset[int] = frozenset({0})
    home: str = "/"


def find_account(tree: FileSystem, user: str) -> Account:
    """`user` is a name or number, perhaps followed by `:group`; empty for root."""
    name, _, group = user.partition(":")
    name = name or "0"
    users, groups = _table(tree, "/etc/passwd", 6), _table(tree, "/etc/group", 4)
    row = next((row for row in users if name in (row[0], row[2]) and _is_id(row[3])), None)
    if row is None and not _is_id(name):
        raise _missing(user, name, "/etc/passwd")
    login, _, uid, gid, _, home = (row or ["", "", name, "0", "", "/"])[:6]
    if group:
        gids = [group] if _is_id(group) else [row[2] for row in groups if row[0] == group][:1]
    else:
        gids = [gid, *(row[2] for row in groups if login and login in row[3].split(","))]
    if not gids:
        raise _missing(user, group, "/etc/group")
    return Account(int(uid), frozenset(map(int, gids)), home or "/")


def _table(tree: FileSystem, path: str, columns: int) -> list[list[str]]:
    rows = (line.strip().split(":") for line in (tree.text(path) or "").splitlines())
    return [row for row in rows if len(row) >= columns and _is_id(row[2])]


def _is_id(text: str) -> bool:
    return text.isdecimal() and len(text) <= 10  # it has 32 bits


def _missing(user: str, name: str, table: str) -> TargetError:
    return TargetError(
        f"its USER {user} does not exist ({table} has no {name}). Add it, or use a number."
    )
