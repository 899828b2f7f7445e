"""Rules about the interpreter, imports and distributions."""
