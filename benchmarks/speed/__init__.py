"""envcheck's speed on a real torch root, beside what else a user could run.

docs/speed.md gives the method.
"""
