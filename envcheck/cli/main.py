"""The `envcheck` command. Errors become a message and an exit status here, and nowhere else.

`health` runs every few seconds, so this module imports next to nothing until it knows the subcommand.
"""

from __future__ import annotations

import importlib
import signal
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from envcheck.errors import EnvcheckError, TargetError, UsageError
from envcheck.release import VERSION

if TYPE_CHECKING:
    import argparse

    from envcheck.core.redaction import Redactor
    from envcheck.outputs import OutputSet

# Each is a module of `envcheck.cli`.
COMMANDS = {
    "validate": "judge targets",
    "push": "judge an image, and push it only if it passes",
    "inspect": "show what is there, which copy loads, and why",
    "init": "print a matrix that this working target passes",
    "diff": "show what changed between two targets",
    "matrix": "print a matrix with `extends` resolved, or list the shipped ones",
    "schema": "print the JSON Schema of matrices or of reports",
    "explain": "describe a rule, or list them all",
    "bundle": "write the health check and a matrix as one file, for Python 3.7+",
    "health": "check the driver, the GPUs and the fabric here; exits 0 or 1",
}
_EPILOG = """examples:
  envcheck validate train:1.4
  envcheck validate train:1.4 --matrix envcheck.toml --junit report.xml
  envcheck validate slurm://gpu --json nodes.json
  envcheck inspect container://trainer
  envcheck explain library-shadowed

exit status:
  0  passed
  1  failed
  2  bad usage or matrix
  3  a target could not be inspected"""


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    if words[:1] == ["health"]:  # which has exit statuses of its own, for bad usage too
        from envcheck.cli import health

        return health.main(words[1:])

    try:
        status = _run(words)
    except KeyboardInterrupt:
        status = 128 + signal.SIGINT
    finally:
        if argv is None:  # this process is ending, and Ctrl-C could now only add a traceback
            signal.signal(signal.SIGINT, signal.SIG_IGN)
    return status


def _run(words: list[str]) -> int:
    from envcheck import streams
    from envcheck.cli.destinations import find_outputs
    from envcheck.core.redaction import Redactor

    outputs = find_outputs(words)
    if not _asks_for_help(words):
        outputs.remove_earlier()

    redactor = Redactor()
    redactor.add_command_line(words)
    with streams.guarded(redactor.name):
        try:
            status = _execute(words, outputs, redactor)
            if status == 0:
                streams.require_written()
            return status
        except EnvcheckError as error:
            _print_error(str(error), redactor)
            return error.exit_status
        except OSError as error:
            _print_error(f"{error}. Is there room in TMPDIR, and may it be written?", redactor)
            return TargetError.exit_status
        except KeyboardInterrupt:
            outputs.remove_written()
            print("envcheck: interrupted; there is no verdict.", file=sys.stderr)
            raise


def _asks_for_help(words: list[str]) -> bool:
    return any(word in ("-h", "--help") for word in _split_at_dashes(words)[0])


def _split_at_dashes(words: list[str]) -> tuple[list[str], list[str]]:
    end = words.index("--") if "--" in words else len(words)
    return words[:end], words[end + 1 :]


def _execute(words: list[str], outputs: OutputSet, redactor: Redactor) -> int:
    from envcheck.cli.destinations import take_pytests_junit

    own_words, pytest_words = _split_at_dashes(words)
    arguments = _parse(own_words)
    if pytest_words and "pytest" not in arguments:
        raise UsageError(
            f"`{words[0]}` takes no arguments after --. Those of `validate` go to pytest."
        )

    outputs.check()
    _, remaining_words = take_pytests_junit(words)
    arguments.pytest = _split_at_dashes(remaining_words)[1]
    arguments.outputs = outputs
    arguments.redactor = redactor
    return int(arguments.execute(arguments))


def _print_error(message: str, redactor: Redactor) -> None:
    from envcheck.report.text import printable_error

    print("envcheck:", printable_error(message, redactor), file=sys.stderr)


def _parse(words: list[str]) -> argparse.Namespace:
    import argparse

    from envcheck.cli.parser import Parser

    layout = argparse.RawDescriptionHelpFormatter
    about = "Tells whether a GPU image or node will run your job."
    parser: argparse.ArgumentParser = Parser(
        prog="envcheck", description=about, epilog=_EPILOG, formatter_class=layout
    )
    parser.add_argument("--version", action="version", version=f"envcheck {VERSION}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(
            name, help=summary, formatter_class=layout, allow_abbrev=False
        )
        if words[:1] == [name]:
            module = importlib.import_module(f"envcheck.cli.{name}")
            command.description = f"{summary[0].upper()}{summary[1:]}."
            command.epilog = "\n  ".join(["examples:", *module.EXAMPLES])
            command.set_defaults(execute=module.execute)
            module.configure(command)
    # argparse takes no positional argument once an option has come between two of them.
    arguments, rest = parser.parse_known_args(words)
    if rest and ("targets" not in arguments or any(word.startswith("-") for word in rest)):
        commands.choices.get(words[0], parser).error(f"unrecognized arguments: {' '.join(rest)}")
    if rest:
        arguments.targets += rest
    return arguments
