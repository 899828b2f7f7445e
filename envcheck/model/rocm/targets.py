"""Target IDs, such as gfx90a:xnack+, and which code runs on which."""

import itertools
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from envcheck.core.subjects.rocm.data import GENERIC_TARGETS, XNACK_PER_PROCESS

_FEATURE = re.compile(r":(sramecc|xnack)([+-])")


class GfxTarget(NamedTuple):
    """What code was built for, or what a GPU is.

    A feature is "+", "-" or empty. Code that leaves one empty runs with either setting. Of a GPU,
    empty means that the setting is not known.
    """

    processor: str
    sramecc: str = ""
    xnack: str = ""

    @classmethod
    def parse(cls, text: str) -> "GfxTarget":
        processor = text.partition(":")[0]
        features = dict(_FEATURE.findall(text))
        return cls(processor, **features)

    def __str__(self) -> str:
        stated = [f"{name}{value}" for name, value in self.features.items() if value]
        return ":".join([self.processor, *stated])

    @property
    def features(self) -> dict[str, str]:
        return {"sramecc": self.sramecc, "xnack": self.xnack}

    @property
    def processors(self) -> tuple[str, ...]:
        """The processors that this stands for: several, if it is a generic target."""
        return GENERIC_TARGETS.get(self.processor, (self.processor,))

    @property
    def generation(self) -> str:
        """The processor without its minor version and stepping: gfx9 for gfx90a."""
        return self.processor[:-2]

    def settings(self) -> list["GfxTarget"]:
        """Return this GPU with both features stated, in every way that it may be set."""
        return self._fill_features(("+", "-"))

    def refinements(self) -> list["GfxTarget"]:
        """Return this target itself, then with one more feature stated, then with both."""
        targets = self._fill_features(("", "-", "+"))
        return sorted(targets, key=lambda target: len(target.sramecc + target.xnack))

    def _fill_features(self, values: tuple[str, ...]) -> list["GfxTarget"]:
        """Return a target for each way of giving these values to the features that are empty."""
        sramecc_values = (self.sramecc,) if self.sramecc else values
        xnack_values = (self.xnack,) if self.xnack else values

        combinations = itertools.product(sramecc_values, xnack_values)
        return [GfxTarget(self.processor, sramecc, xnack) for sramecc, xnack in combinations]

    def in_job(self, env: Mapping[str, str]) -> "GfxTarget":
        """Return this GPU as a job with these variables sees it.

        xnack is a mode of the process, which HSA_XNACK chooses where the GPU lets it.
        """
        asked = env.get("HSA_XNACK")
        if asked == "0":
            return self._replace(xnack="-")
        if asked == "1" and self.processor in XNACK_PER_PROCESS:
            return self._replace(xnack="+")
        return self


def runs_on_gpu(code: Iterable[GfxTarget], gpu: GfxTarget) -> bool | None:
    """Return whether any of the code runs on a GPU.

    The answer is None if it depends on a feature that `gpu` does not state.
    """
    candidates = [target for target in code if gpu.processor in target.processors]

    answers = set()
    for setting in gpu.settings():
        answers.add(any(_has_matching_features(target, setting) for target in candidates))

    if len(answers) > 1:
        return None
    return answers.pop()


def _has_matching_features(code: GfxTarget, gpu: GfxTarget) -> bool:
    return code.sramecc in ("", gpu.sramecc) and code.xnack in ("", gpu.xnack)


def sorted_target_names(targets: Iterable[GfxTarget]) -> list[str]:
    """Return the names of the targets, each once, with gfx908 before gfx1030."""
    ordered = sorted(set(targets), key=lambda target: (len(target.processor), target))
    return [str(target) for target in ordered]
