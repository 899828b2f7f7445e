"""One module for each subcommand, imported only when it is asked for.

A module has `configure(parser)`, which adds its arguments, and `execute(arguments)`, which returns the exit status.
Beside what was typed, `arguments` has the run's `outputs`, which are checked already, and its `redactor`.
Its `EXAMPLES` end its `--help`. List it in `envcheck/cli/main.py`, and its outputs in `destinations`.
"""
