"""A stand-in for NVIDIA's driver, which lets packages take their GPU paths where there is no GPU.

`source` holds its C, `built` the libraries that `nox -s stand_in` makes from that, and `session.py`
gives them to a child process. docs/stand-in.md says what it answers.
"""
