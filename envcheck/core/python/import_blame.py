"""Narrows a failure of the shared process down to two imports, by importing fewer of them.

Each search halves the list, so 100 imports take 7 more children.
"""

from __future__ import annotations

from typing import Callable, Sequence

from envcheck.core.context import TargetContext
from envcheck.core.facts.loading import Probe
from envcheck.core.facts.one_process import Conflict
from envcheck.core.python.real_imports import run_process

# Given modules to import in one process, it returns whether the failure shows.
Trial = Callable[[Sequence[str]], bool]


class ConflictSearch:
    """For modules that each work alone. A failure that takes the whole timeout is not repeated."""

    def __init__(self, context: TargetContext, python: str, modules: Sequence[str]) -> None:
        self._context = context
        self._python = python
        self._modules = list(modules)

    def blame_import(self, module: str, probe: Probe) -> Conflict:
        """Return the conflict of a module whose import fails after the earlier ones."""

        def fails(modules: Sequence[str]) -> bool:
            process = run_process(self._context, self._python, modules, ask=False)
            return any(
                result.probe.result not in ("ok", "driver") for result in process.imports.values()
            )

        if probe.result in ("hang", "slow"):
            return Conflict(module, probe, after=tuple(self._list_before(module)))
        return self._find_culprit(module, probe, fails)

    def blame_exit(self, probe: Probe) -> Conflict:
        """Return the conflict of a process that imports everything, and then ends badly."""

        def fails(modules: Sequence[str]) -> bool:
            process = run_process(self._context, self._python, modules, ask=False)
            return process.unclean_exit is not None or process.has_failed_import

        if probe.unclean_exit is not None and probe.unclean_exit.result == "hang":
            return Conflict(self._modules[-1], probe, after=tuple(self._modules[:-1]))

        self._context.progress("looking for the imports that spoil the exit")
        count = _count_needed(self._modules, then=[], fails=fails)
        return self._find_culprit(self._modules[count - 1], probe, fails)

    def _find_culprit(self, module: str, probe: Probe, fails: Trial) -> Conflict:
        earlier = self._list_before(module)
        if not earlier:
            return Conflict(module, probe)

        self._context.progress(f"looking for the import that breaks {module}")
        count = _count_needed(earlier, then=[module], fails=fails)
        *harmless, culprit = earlier[:count]

        # The search has not tried the whole list, and a failure by chance has no culprit.
        if count == len(earlier) and not fails([*earlier, module]):
            return Conflict(module, probe, after=tuple(earlier))

        works_reversed = not fails([*harmless, module, *earlier[count - 1 :]])
        return Conflict(
            module=module,
            probe=probe,
            culprit=culprit,
            works_reversed=works_reversed,
            after=tuple(earlier[:count]),
        )

    def _list_before(self, module: str) -> list[str]:
        return self._modules[: self._modules.index(module)]


def _count_needed(modules: list[str], then: list[str], fails: Trial) -> int:
    """Return how many modules from the start it takes to fail. All of them do, and none do not."""
    passing = 0
    failing = len(modules)

    while failing - passing > 1:
        middle = (passing + failing) // 2
        if fails([*modules[:middle], *then]):
            failing = middle
        else:
            passing = middle

    return failing
