"""Match the names of modules in a matrix, and judge each name that it lists."""

import difflib
from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatchcase

from envcheck.core.facts.modules import Modules
from envcheck.core.facts.target import Facts
from envcheck.core.findings import Finding
from envcheck.matrix import Matrix, When
from envcheck.matrix.model import PLACEHOLDER
from envcheck.model.case import Case
from envcheck.model.components import (
    FIX_COULD_NOT_LOOK,
    advise_on_unknown,
    describe_component,
    effective_installations,
)
from envcheck.rules.requirements.answers import Answer, report_answer

NO_MODULE_SYSTEM = (
    "the target has no module system: neither Lmod nor Environment Modules was found, "
    "and MODULEPATH is unset"
)
NO_MODULE_SYSTEM_FIX = (
    "Install Lmod or Environment Modules. "
    "If the job's shell sets one up, run envcheck from that shell."
)

_MIN_SIMILARITY = 0.85  # on difflib's scale from 0 to 1

# It returns the names under one key of a matrix.
NameGetter = Callable[[Matrix], tuple[str, ...]]

# It returns whether the requirement holds for one name.
NameJudge = Callable[[Facts, Modules, str], Answer]


def matches_module(pattern: str, name: str) -> bool:
    """Return whether `module load` takes a pattern for the module of this name.

    gcc is any version of it, and gcc/9 is gcc/9.3.0 but not gcc/90.
    """
    if name == pattern:
        return True

    globs = [pattern, f"{pattern}/*"]
    if "/" in pattern:
        globs.append(f"{pattern}[.-]*")

    return any(fnmatchcase(name, glob) for glob in globs)


def resolve_alias(name: str, aliases: dict[str, str]) -> str:
    """Return what an alias stands for in the end. Any other name stands for itself."""
    followed = set()
    while name in aliases and name not in followed:
        followed.add(name)
        name = aliases[name]

    return name


def strip_version(name: str) -> str:
    """Return "gcc" for "gcc/9.3.0"."""
    return name.partition("/")[0]


def find_similar(pattern: str, names: Iterable[str]) -> list[str]:
    """Return the other versions of the same module, or else those of the closest name."""
    by_package: dict[str, list[str]] = {}
    for name in names:
        by_package.setdefault(strip_version(name).lower(), []).append(name)

    package = strip_version(pattern).lower()
    closest = difflib.get_close_matches(package, by_package, n=1, cutoff=_MIN_SIMILARITY)
    return by_package[closest[0]] if closest else []


def judge_names(case: Case, get_names: NameGetter, judge: NameJudge) -> Iterator[Finding]:
    """Yield one finding for each name under a key of the matrix, however many layers list it."""
    first_layers: dict[str, When] = {}
    for layer in case.matrix.layers:
        for name in get_names(layer.then):
            first_layers.setdefault(name, layer)

    for name, layer in first_layers.items():
        yield report_answer(name, _judge_name(case.facts, name, judge), layer)


def _judge_name(facts: Facts, name: str, judge: NameJudge) -> Answer:
    """Return the answer for a name as the matrix has it, once its placeholders are filled in."""
    if facts.modules is None:
        reason = "; ".join(facts.unseen("modules")) or "these facts do not cover them"
        return Answer(
            holds=None, message=f"Modules were not inspected ({reason}).", fix=FIX_COULD_NOT_LOOK
        )

    pattern = name
    for component in PLACEHOLDER.findall(name):
        version = _find_only_version(facts, component)
        if version is None:
            return _answer_unknown_placeholder(facts, name, component)
        pattern = pattern.replace("{" + component + "}", version)

    return judge(facts, facts.modules, pattern)


def _find_only_version(facts: Facts, component: str) -> str | None:
    copies, _ = effective_installations(facts, component)
    versions = {copy.version for copy in copies}
    return versions.pop() if len(versions) == 1 else None


def _answer_unknown_placeholder(facts: Facts, name: str, component: str) -> Answer:
    message = f"Cannot determine which module {name} means: {describe_component(facts, component)}."
    if component == "cray-cdt":
        return Answer(holds=None, message=message, fix=advise_on_unknown(facts, component))
    return Answer(holds=None, message=message, fix="Specify the full version in the matrix.")
