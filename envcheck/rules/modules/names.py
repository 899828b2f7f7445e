"""What the name of a module in a matrix stands for, and what keeps any such name from being judged."""

import difflib
from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatchcase

from envcheck.core.facts.modules import Modules
from envcheck.core.facts.target import Facts
from envcheck.core.findings import Finding
from envcheck.matrix import Matrix, When
from envcheck.matrix.model import PLACEHOLDER
from envcheck.model.case import Case
from envcheck.model.components import LOOK_AGAIN, doubt_fix, effective_installations, state
from envcheck.rules.requirements.answers import Answer, answered

NO_SYSTEM = "the target has no module system: neither Lmod nor Environment Modules was found, and MODULEPATH is unset"
GET_SYSTEM = "Install Lmod or Environment Modules. If the job's shell sets one up, run envcheck from that shell."

Names = Callable[[Matrix], tuple[str, ...]]
Judge = Callable[[Facts, Modules, str], Answer]


def matches(pattern: str, name: str) -> bool:
    """As `module load` reads a name: gcc is any version of it, and gcc/9 is 9.3.0 but not 90."""
    endings = ("", "/*", "[.-]*") if "/" in pattern else ("", "/*")
    return name == pattern or any(fnmatchcase(name, pattern + ending) for ending in endings)


def resolved(pattern: str, aliases: dict[str, str]) -> str:
    """What an alias stands for in the end; anything else stands for itself."""
    left = dict(aliases) if pattern in aliases else {}
    while pattern in left:
        pattern = left.pop(pattern)
    return pattern


def similar(pattern: str, names: Iterable[str]) -> list[str]:
    """Other versions of the same module, or else the modules whose name is closest."""
    packages: dict[str, list[str]] = {}
    for name in names:
        packages.setdefault(name.partition("/")[0].lower(), []).append(name)
    close = difflib.get_close_matches(pattern.partition("/")[0].lower(), packages, n=1, cutoff=0.85)
    return packages[close[0]] if close else []


def asking(case: Case, names: Names) -> dict[str, When]:
    """Each name, with the first layer that has it."""
    layers: dict[str, When] = {}
    for layer in case.matrix.layers:
        for name in names(layer.then):
            layers.setdefault(name, layer)
    return layers


def answer(facts: Facts, written: str, judge: Judge) -> Answer:
    """The answer for a name as the matrix has it, once its placeholders are filled in."""
    if facts.modules is None:
        why = "; ".join(facts.unseen("modules"))
        return Answer(
            None,
            f"Modules were not looked at ({why or 'these facts do not cover them'}).",
            (),
            LOOK_AGAIN,
        )
    pattern = written
    for component in PLACEHOLDER.findall(written):
        versions = {copy.version for copy in effective_installations(facts, component)[0]}
        version = versions.pop() if len(versions) == 1 else None
        if version is None:
            message = f"Which module {written} means cannot be told: {state(facts, component)}."
            fix = (
                doubt_fix(facts, component)
                if component == "cray-cdt"
                else "Write the version out in the matrix."
            )
            return Answer(None, message, (), fix)
        pattern = pattern.replace(f"{{{component}}}", version)
    return judge(facts, facts.modules, pattern)


def each_name(case: Case, names: Names, judge: Judge) -> Iterator[Finding]:
    for written, layer in asking(case, names).items():
        yield answered(written, answer(case.facts, written, judge), layer)
