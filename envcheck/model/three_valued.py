"""Answers with three values: True, False, and None for "cannot be told"."""

from collections import Counter
from collections.abc import Iterable, Iterator

from envcheck.core.version import Range

ANY_VERSION = Range.parse("*")  # any version will do


def all_hold(answers: Iterable[bool | None]) -> bool | None:
    """Return whether all answers are True, or None if that depends on an unknown one."""
    distinct = set(answers)
    if False in distinct:
        return False
    if None in distinct:
        return None
    return True


def any_holds(answers: Iterable[bool | None]) -> bool | None:
    """Return whether any answer is True, or None if that depends on an unknown one."""
    distinct = set(answers)
    if True in distinct:
        return True
    if None in distinct:
        return None
    return False


def number_repeats(subjects: Iterable[str]) -> Iterator[str]:
    """Yield the subjects with a number after each repeat, as no two findings may share a name."""
    seen: Counter[str] = Counter()
    for subject in subjects:
        seen[subject] += 1
        if seen[subject] == 1:
            yield subject
        else:
            yield f"{subject} ({seen[subject]})"
