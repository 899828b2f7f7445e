"""Measurements of speed and memory. Each module is run with `python -m`."""
