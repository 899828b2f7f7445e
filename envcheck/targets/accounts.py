"""The account of an image's USER."""

from envcheck.core.filesystem import FileSystem
from envcheck.core.job import accounts
from envcheck.errors import TargetError


def find_account(tree: FileSystem, user: str) -> accounts.Account:
    """Return the account that a USER stands for, or raise TargetError."""
    try:
        return accounts.find_account(tree, user)
    except accounts.NoSuchAccount as error:
        raise TargetError(
            f"its USER {user} does not exist ({error}). Add it, or use a number."
        ) from None
