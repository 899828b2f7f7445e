"""The part that travels to the target: Python 3.7+, the standard library alone, no import from above."""
