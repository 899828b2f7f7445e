"""Answers with three values: True, False, and None for "cannot be told"."""

from collections import Counter
from collections.abc import Iterable, Iterator

from envcheck.core.version import Range

PRESENT = Range.parse("*")


def every(answers: Iterable[bool | None]) -> bool | None:
    given = set(answers)
    return False if False in given else None if None in given else True


def some(answers: Iterable[bool | None]) -> bool | None:
    given = set(answers)
    return True if True in given else None if None in given else False


def numbered(subjects: Iterable[str]) -> Iterator[str]:
    """The subjects, with a number after each repeat, since no two findings may have the same name."""
    seen: Counter[str] = Counter()
    for subject in subjects:
        seen[subject] += 1
        yield subject if seen[subject] == 1 else f"{subject} ({seen[subject]})"
