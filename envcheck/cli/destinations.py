"""Finds the outputs that a command line names, even if the rest of it is wrong."""

import argparse
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from envcheck.outputs import Output, OutputKind, OutputSet

# By their option, with their name in a --report-dir
REPORTS = {
    "--json": (OutputKind.REPORT, "report.json"),
    "--junit": (OutputKind.JUNIT, "junit.xml"),
    "--markdown": (OutputKind.MARKDOWN, "report.md"),
    "--html": (OutputKind.HTML, "report.html"),
}
_OTHER_COMMANDS = {
    "inspect": {"--json": OutputKind.FACTS},
    "init": {"--json": OutputKind.REPORT},
    "diff": {"--json": OutputKind.DIFFERENCE},
    "bundle": {"--output": OutputKind.BUNDLE},
    "matrix": {},
    "schema": {},
    "explain": {},
}


def find_outputs(words: Sequence[str]) -> OutputSet:
    """Return the outputs of a command line. A command that is misspelt is taken for `push`, which has the most."""
    command = words[0] if words else ""
    gate = {
        **{option: kind for option, (kind, _) in REPORTS.items()},
        "--digest-file": OutputKind.DIGEST,
    }
    kinds = _OTHER_COMMANDS.get(command, gate)
    junit_paths, words = take_pytests_junit(words)
    named, other_words = _pick_options(words, [*kinds, "--report-dir"])

    outputs = [
        Output(option, path, kind) for option, kind in kinds.items() for path in named[option]
    ]
    displaced = []
    if kinds is gate:
        for directory, (option, (kind, name)) in itertools.product(
            named["--report-dir"], REPORTS.items()
        ):
            output = Output("--report-dir", directory / name, kind)
            if named[option]:
                displaced.append(output)
            else:
                outputs.append(output)

        named_already = [output.path for output in outputs if output.kind is OutputKind.JUNIT]
        outputs += [
            Output("--junitxml", path, OutputKind.JUNIT)
            for path in junit_paths
            if path not in named_already
        ]

    values = [re.sub(r"^--[\w-]+=", "", word) for word in other_words]
    return OutputSet(
        outputs=outputs, inputs=[*values, *_find_swallowed_targets(words)], displaced=displaced
    )


def take_pytests_junit(words: Sequence[str]) -> tuple[list[Path], list[str]]:
    """Return the paths of `-- --junitxml FILE`, which envcheck writes in pytest's place, and all other words."""
    if "--" not in words:
        return [], list(words)

    start = words.index("--") + 1
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--junitxml", "--junit-xml", action="append", default=[])
    try:
        arguments, other_words = parser.parse_known_args(words[start:])
    except argparse.ArgumentError:  # which pytest reports
        return [], list(words)

    names = [os.path.expanduser(os.path.expandvars(name)) for name in arguments.junitxml]
    return [Path(name) for name in dict.fromkeys(names)], [*words[:start], *other_words]


def _pick_options(
    words: Sequence[str], options: Sequence[str]
) -> tuple[dict[str, list[Path]], list[str]]:
    """Return the paths that each of these options names, and all other words."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for option in options:
        spellings = [option, "-o"] if option == "--output" else [option]
        parser.add_argument(*spellings, dest=option, action="append", nargs="?", default=[])

    end = words.index("--") if "--" in words else len(words)
    arguments, other_words = parser.parse_known_args(words[:end])

    named = {}
    for option, names in vars(arguments).items():
        named[option] = [Path(name) for name in dict.fromkeys(names) if name is not None]
    return named, [*other_words, *words[end:]]


def _find_swallowed_targets(words: Sequence[str]) -> Iterator[str]:
    """Yield the first file of `--json n*.json`, which the shell has made the option's value.

    It may be an earlier report, but not one of this command: a report on saved facts says where they came from.
    """
    for option, first, second in zip(words, words[1:], words[2:], strict=False):
        are_siblings = (
            Path(first).parent == Path(second).parent and Path(first).suffix == Path(second).suffix
        )
        are_files = os.path.isfile(first) and os.path.isfile(second)
        if option == "--json" and are_siblings and are_files and _holds_first_hand_facts(first):
            yield first


def _holds_first_hand_facts(name: str) -> bool:
    try:
        with open(name, "rb") as file:
            return any(
                line.startswith(b'   "origin": null')
                for line in iter(lambda: file.readline(4096), b"")
            )
    except OSError:
        return False
