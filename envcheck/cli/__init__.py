"""The command line. Each subcommand is one module, which is imported only when it is asked for.

Such a module has:

- `configure(parser)`, which adds its arguments;
- `execute(arguments)`, which returns the exit status. Beside what was typed, `arguments` has the
  run's `outputs`, which are checked already, and its `redactor`;
- `EXAMPLES`, which end its `--help`.

To add one, list it in `main.py`, and its outputs in `destinations.py`.
"""
