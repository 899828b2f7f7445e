"""Target IDs, such as gfx90a:xnack+, and which code runs on which."""

import itertools
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from envcheck.core.subjects.rocm.data import GENERIC, XNACK_PER_PROCESS

_ANY = ("", "-", "+")


class GfxTarget(NamedTuple):
    """A feature is "+", "-" or empty. Code that leaves one out runs with either; of a GPU, it is not known."""

    processor: str
    sramecc: str = ""
    xnack: str = ""

    @classmethod
    def parse(cls, text: str) -> "GfxTarget":
        features = dict(re.findall(r":(sramecc|xnack)([+-])", text))
        return cls(text.partition(":")[0], **features)

    def __str__(self) -> str:
        return self.processor + "".join(
            f":{name}{value}" for name, value in self.features.items() if value
        )

    @property
    def features(self) -> dict[str, str]:
        return {"sramecc": self.sramecc, "xnack": self.xnack}

    @property
    def processors(self) -> tuple[str, ...]:
        return GENERIC.get(self.processor, (self.processor,))

    @property
    def generation(self) -> str:
        return self.processor[:-2]

    def settings(self) -> list["GfxTarget"]:
        """Every way in which this GPU may be set."""
        choices = itertools.product(self.sramecc or "+-", self.xnack or "+-")
        return [GfxTarget(self.processor, *choice) for choice in choices]

    def refinements(self) -> list["GfxTarget"]:
        """Itself, then with one more feature stated, then with both."""
        choices = itertools.product(
            [self.sramecc] if self.sramecc else _ANY, [self.xnack] if self.xnack else _ANY
        )
        return sorted(
            (GfxTarget(self.processor, *choice) for choice in choices),
            key=lambda each: len("".join(each)),
        )

    def in_job(self, env: Mapping[str, str]) -> "GfxTarget":
        """xnack is a mode of the process, which HSA_XNACK chooses where the GPU lets it."""
        asked = env.get("HSA_XNACK")
        if asked == "0" or (asked == "1" and self.processor in XNACK_PER_PROCESS):
            return self._replace(xnack="-+"[asked == "1"])
        return self


def runs(code: Iterable[GfxTarget], gpu: GfxTarget) -> bool | None:
    """None if it depends on a feature that `gpu` does not state."""
    fitting = [each for each in code if gpu.processor in each.processors]
    answers = {
        any(
            each.sramecc in ("", setting.sramecc) and each.xnack in ("", setting.xnack)
            for each in fitting
        )
        for setting in gpu.settings()
    }
    return answers.pop() if len(answers) == 1 else None


def in_order(targets: Iterable[GfxTarget]) -> list[str]:
    """gfx908 comes before gfx1030."""
    return [
        str(target) for target in sorted(set(targets), key=lambda each: (len(each.processor), each))
    ]
