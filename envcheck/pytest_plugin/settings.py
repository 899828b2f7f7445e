"""pytest's options for envcheck, on the command line and in its configuration file."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path

import pytest

from envcheck.core.plan import TIERS

# Each is named as the option that replaces it.
_INI_OPTIONS = {
    "envcheck": "the targets, one to a line",
    "envcheck_matrix": "the matrices, one to a line",
    "envcheck_host": "the machines that the targets must work on, one to a line",
}


def add_options(parser: pytest.Parser) -> None:
    group = parser.getgroup("envcheck", "validating GPU images and nodes")

    def add_repeatable(name: str, metavar: str, summary: str) -> None:
        group.addoption(
            name, metavar=metavar, action="append", default=[], help=f"{summary}; repeatable"
        )

    add_repeatable("--envcheck", "TARGET", "as in `envcheck validate`")
    add_repeatable("--envcheck-matrix", "NAME|FILE", "a matrix")
    add_repeatable("--envcheck-host", "SPEC", "a machine that it must work on")
    add_repeatable("--envcheck-require", "NAME=RANGE", "the version of a component or package")
    add_repeatable("--envcheck-env", "KEY=VALUE", "an environment variable of the job")
    add_repeatable("--envcheck-engine-option", "OPTION", "an option for the engine")

    group.addoption("--envcheck-tier", choices=TIERS, help="how deeply to inspect")
    group.addoption("--envcheck-python", metavar="PATH", help="the job's Python, in the target")
    group.addoption("--envcheck-command", metavar="WORDS", help="the job's command line")
    group.addoption(
        "--envcheck-dockerfile", metavar="FILE", help="the image's; findings give its lines"
    )
    group.addoption("--envcheck-engine", choices=("docker", "podman"), help="the container engine")
    group.addoption(
        "--envcheck-platform",
        metavar="PLATFORM",
        help="of a multi-platform image, such as linux/arm64",
    )

    group.addoption(
        "--envcheck-no-rehearsal",
        action="store_true",
        help="at tier exec, do not run the imports again with a pretended GPU",
    )
    group.addoption("--envcheck-strict", action="store_true", help="fail on warnings too")


def add_ini_options(parser: pytest.Parser) -> None:
    for name, summary in _INI_OPTIONS.items():
        parser.addini(name, summary, type="linelist")


def read_targets(config: pytest.Config) -> list[str]:
    return _read_paths_or_names(config, "envcheck", _locate_target)


def read_matrices(config: pytest.Config) -> list[str]:
    return _read_paths_or_names(config, "envcheck_matrix", _locate_matrix)


def read_hosts(config: pytest.Config) -> list[str]:
    return config.getoption("envcheck_host") or _read_lines(config, "envcheck_host")


def _read_paths_or_names(
    config: pytest.Config, name: str, locate: Callable[[str, Path], str]
) -> list[str]:
    """Return an option's values, or else those in the file, where a path starts at that file."""
    values: list[str] = config.getoption(name)
    if values:
        return values

    lines = _read_lines(config, name)
    if config.inipath is None or config.inipath.parent == Path.cwd():
        return lines
    return [locate(line, config.inipath.parent) for line in lines]


def _read_lines(config: pytest.Config, name: str) -> list[str]:
    lines: list[str] = config.getini(name)
    for line in lines:
        if not isinstance(line, str):  # a list in pyproject.toml can hold anything
            raise pytest.UsageError(
                f"{config.inipath}: {name}: expected strings as on the command line, not {line!r}"
            )
    return lines


def _locate_target(value: str, directory: Path) -> str:
    """Return a target's path as seen from any directory. Anything else stays as it is."""
    from envcheck.targets.prefixes import strip_path_prefix

    if value in ("", "node"):
        return value
    path = strip_path_prefix(value)

    # PATH:NAME needs a dot in PATH, or a file `train` would hide the image train:1.4.
    archive = path.partition(":")[0]
    is_in_archive = "." in archive and os.path.lexists(directory / archive)
    if is_in_archive or os.path.lexists(directory / path):
        return str(directory / path)
    return value


def _locate_matrix(value: str, directory: Path) -> str:
    """Return a matrix's path as seen from any directory. A shipped name stays as it is."""
    from envcheck.matrix.files import list_shipped

    if not value or value.lower() in list_shipped():
        return value
    return str(directory / os.path.expanduser(value))
