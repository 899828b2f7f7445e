"""Tells the targets of `envcheck validate` from the tests that stand among them."""

import fnmatch
import os
from collections.abc import Sequence

from envcheck.errors import UsageError
from envcheck.targets.kinds import Kind, classify_target

_TEST_FILES = ("conftest.py", "test_*.py", "*_test.py")
_ROOT_DIRECTORIES = ("usr", "etc", "bin/sh")


def split_targets_and_tests(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return the targets and the paths of tests. No words mean this machine. Raises UsageError."""
    tests = list(filter(_is_path_of_tests, words))
    targets = [word for word in words if word not in tests]

    for word in targets:
        if _is_named_like_a_test_file(word) and not os.path.exists(word):
            raise UsageError(f"there is no test file {word}. For an image, write docker://NAME.")

    # An image may have the name of its source directory, or a variable may be unset. To check this
    # machine in its place would be a false pass.
    if tests and not targets:
        raise UsageError(
            f"{tests[0]} holds tests, and no target is named. Name one, or node for this machine. "
            "For an image of this name, write docker://NAME."
        )

    return targets or ["node"], tests


def _is_named_like_a_test_file(word: str) -> bool:
    path = word.partition("::")[0]
    has_tag_or_scheme = ":" in path
    name = os.path.basename(path)
    return not has_tag_or_scheme and any(fnmatch.fnmatch(name, each) for each in _TEST_FILES)


def _is_path_of_tests(word: str) -> bool:
    """Return whether a word is a Python module, or a directory with tests at any depth."""
    path = word.partition("::")[0]
    if path.endswith(".py") and os.path.isfile(path):
        return True

    if not os.path.isdir(word) or classify_target(word) is not Kind.ROOT:
        return False
    if any(os.path.lexists(os.path.join(word, name)) for name in _ROOT_DIRECTORIES):
        return False

    for _, _, names in os.walk(word):
        if any(fnmatch.filter(names, pattern) for pattern in _TEST_FILES):
            return True
    return False
