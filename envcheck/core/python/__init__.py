"""The job's Python: its interpreter, sys.path, distributions, imports and extensions."""
