"""Rules about the interpreter, imports, extensions, commands and distributions."""
