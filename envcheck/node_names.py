"""The names of targets: many of them in few words."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence

_NUMBER = re.compile(r"([0-9]{1,18})")


def ranges(names: Iterable[str], most: int | None = None) -> str:
    """Such as "n[1-16,18-128], login". After `most` ranges, the rest are only counted."""
    spans = [
        (family, *span) for family, numbers in _families(names).items() for span in _spans(numbers)
    ]
    shown: dict[tuple[str, ...], list[str]] = {}
    for family, text, _ in spans[:most]:
        shown.setdefault(family, []).append(text)
    words = []
    for (before, *after), texts in shown.items():
        inside = ",".join(texts)
        words.append(
            "".join([before, inside if inside.isdecimal() or not inside else f"[{inside}]", *after])
        )
    more = sum(size for _, _, size in spans[most:]) if most is not None else 0
    return ", ".join(words) + (f" and {more} more" if more else "")


def _families(names: Iterable[str]) -> dict[tuple[str, ...], list[str]]:
    """Numbers, by the text before and after them. Of several numbers in a name, the one that varies most counts."""
    shapes: dict[tuple[str, ...], list[list[str]]] = {}
    for name in dict.fromkeys(names):
        parts = _NUMBER.split(name)
        shapes.setdefault(tuple(parts[::2]), []).append(parts)
    families: dict[tuple[str, ...], list[str]] = {}
    for shape, alike in shapes.items():
        if len(shape) == 1:
            families[shape] = [""]
            continue
        variety = {
            place: len({parts[place] for parts in alike}) for place in range(1, len(alike[0]), 2)
        }
        place = max(reversed(variety), key=variety.__getitem__)
        for parts in alike:
            families.setdefault(("".join(parts[:place]), "".join(parts[place + 1 :])), []).append(
                parts[place]
            )
    return families


def _spans(numbers: list[str]) -> Iterator[tuple[str, int]]:
    runs: list[list[str]] = []
    for number in sorted(numbers, key=lambda number: (len(number), number)):
        if runs and number == str(int(runs[-1][-1]) + 1).zfill(len(runs[-1][0])):
            runs[-1].append(number)
        else:
            runs.append([number])
    for run in runs:
        yield run[0] if len(run) == 1 else f"{run[0]}-{run[-1]}", len(run)


def short(names: Sequence[str]) -> dict[str, str]:
    """Each node's name without its scheme, or its file's without the folder and `.json`, if they stay distinct."""
    folder = os.path.commonprefix(list(names)).rpartition("/")[0]  # noqa: RUF071 (it is cut at a slash)
    bare = {name: name.removeprefix(f"{folder}/").removesuffix(".json") for name in names}
    return (
        bare
        if all(bare.values()) and len(set(bare.values())) == len(bare)
        else {name: name for name in names}
    )
