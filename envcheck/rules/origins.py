"""Adds to a complaint the layer and the instruction that brought the files and variables that it names."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import replace

from envcheck.core.facts import Facts
from envcheck.core.facts.history import History
from envcheck.core.findings import Finding, Outcome
from envcheck.rules.wording import line, listed

LAYER, SET_BY = "layer", "set by"
MAX_LAYERS, MAX_VARIABLES = 3, 2
_BYSTANDERS = ("hidden ", "sound ", "searched ")  # evidence about what is in order
_WORD = re.compile(r"""[^\s,;:()'"`=]+""")


def with_origins(findings: list[Finding], facts: Facts) -> list[Finding]:
    if facts.history is None:
        return findings
    return [
        found if found.outcome in (Outcome.PASS, Outcome.SKIP) else _traced(found, facts, facts.history)
        for found in findings
    ]


def _traced(found: Finding, facts: Facts, history: History) -> Finding:
    evidence = [text for text in found.evidence if not text.startswith(_BYSTANDERS)]
    said, advised = _words(found.subject, found.message, *evidence), _words(found.fix)
    # What the fix names is the likeliest offender, provided that the finding speaks of it too.
    words = sorted(said, key=lambda word: word not in advised)
    paths = [word for word in words if word in history.files] or _meant(words, advised, facts, history)
    folders = [*advised, *map(posixpath.dirname, paths), *words]
    origins = [*_layers(paths, history)][:MAX_LAYERS] + [*_settings(words, folders, history)][:MAX_VARIABLES]
    return replace(found, evidence=(*found.evidence, *origins))


def _words(*texts: str) -> list[str]:
    return list(dict.fromkeys(word.rstrip(".") for text in texts for word in _WORD.findall(text)))


def _meant(words: list[str], advised: list[str], facts: Facts, history: History) -> list[str]:
    """For a finding that gives no path: libraries by their file name, and distributions by theirs."""
    paths = [word for word in advised if word in history.files]
    for word in words:
        named = [path for path in history.files if path.endswith("/" + word)] if ".so" in word else []
        distribution = facts.python and facts.python.distribution(word.lower().replace("_", "-"))
        paths += named if len(named) == 1 else [distribution.location] if distribution else []
    return [path for path in dict.fromkeys(paths) if path in history.files]


def _layers(paths: list[str], history: History) -> Iterator[str]:
    total = len(history.layers)
    for number in dict.fromkeys(history.files[path] for path in paths):
        if 0 < number <= total:  # saved facts may have been edited
            layer, own = history.layers[number - 1], [path for path in paths if history.files[path] == number]
            made = f": {layer.instruction}" if layer.instruction else ""
            yield line(LAYER, f"{number} of {total} ({layer.digest[:19]}) brought {listed(own, 1)}{made}")


def _settings(words: list[str], folders: list[str], history: History) -> Iterator[str]:
    for steps in filter(None, map(history.variables.get, words)):
        setting = next((each for folder in folders for each in steps if folder in each.folders), steps[-1])
        yield line(SET_BY, f"step {setting.step}: {setting.instruction}")
