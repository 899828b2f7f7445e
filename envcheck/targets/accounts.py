"""An image's USER, resolved as an engine does (OCI image specification, config.User)."""

from __future__ import annotations

from dataclasses import dataclass

from envcheck.core.tree import Tree
from envcheck.errors import TargetError


@dataclass(frozen=True)
class Account:
    uid: int = 0
    groups: frozenset[int] = frozenset({0})
    home: str = "/"


def find_account(tree: Tree, user: str) -> Account:
    """`user` is a name or number, perhaps followed by `:group`; empty for root."""
    name, _, group = user.partition(":")
    name = name or "0"
    users, groups = _table(tree, "/etc/passwd", 6), _table(tree, "/etc/group", 4)
    row = next((row for row in users if name in (row[0], row[2]) and row[3].isdecimal()), None)
    if row is None and not name.isdecimal():
        raise _missing(user, name, "/etc/passwd")
    login, _, uid, gid, _, home = (row or ["", "", name, "0", "", "/"])[:6]
    if group:
        gids = [group] if group.isdecimal() else [row[2] for row in groups if row[0] == group][:1]
    else:
        gids = [gid, *(row[2] for row in groups if login and login in row[3].split(","))]
    if not gids:
        raise _missing(user, group, "/etc/group")
    return Account(int(uid), frozenset(map(int, gids)), home or "/")


def _table(tree: Tree, path: str, columns: int) -> list[list[str]]:
    rows = (line.strip().split(":") for line in (tree.text(path) or "").splitlines())
    return [row for row in rows if len(row) >= columns and row[2].isdecimal()]


def _missing(user: str, name: str, table: str) -> TargetError:
    return TargetError(f"its USER {user} does not exist ({table} has no {name}). Add it, or use a number.")
