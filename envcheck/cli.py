"""The `envcheck` command. Errors become a message and an exit status here, and nowhere else.

`health` runs every few seconds, so this module imports next to nothing until it knows the subcommand.
"""

from __future__ import annotations

import importlib
import io
import os
import signal
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, NoReturn

from envcheck import __version__
from envcheck.errors import EnvcheckError, UsageError

if TYPE_CHECKING:
    import argparse

# Each is a module of `envcheck.commands`.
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
        from envcheck.commands import health

        return health.main(words[1:])
    split = words.index("--") if "--" in words else len(words)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        arguments = _parse(words[:split])
        if words[split + 1 :] and "pytest" not in arguments:
            raise UsageError(f"`{words[0]}` takes no arguments after --. Those of `validate` go to pytest.")
        arguments.pytest = words[split + 1 :]
        return int(arguments.execute(arguments))
    except EnvcheckError as error:
        from envcheck.report.text import complaint

        print("envcheck:", complaint(str(error), words), file=sys.stderr)
        return error.exit_status
    except KeyboardInterrupt:
        print("envcheck: interrupted; there is no verdict.", file=sys.stderr)
        return 128 + signal.SIGINT
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE


def _parse(words: list[str]) -> argparse.Namespace:
    import argparse

    class Parser(argparse.ArgumentParser):
        def error(self, message: str) -> NoReturn:
            from envcheck.report.text import complaint

            super().error(complaint(message, words))

    layout = argparse.RawDescriptionHelpFormatter
    about = "Tells whether a GPU image or node will run your job."
    parser = Parser(prog="envcheck", description=about, epilog=_EPILOG, formatter_class=layout)
    parser.add_argument("--version", action="version", version=f"envcheck {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, formatter_class=layout, allow_abbrev=False)
        if words[:1] == [name]:
            module = importlib.import_module(f"envcheck.commands.{name}")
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
