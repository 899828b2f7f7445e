"""One module for each subcommand, imported only when it is asked for.

A module has `configure(parser)`, which adds its arguments, and `execute(arguments)`, which returns the exit status.
Its `EXAMPLES` end its `--help`. List it in `envcheck/cli.py`.
"""
