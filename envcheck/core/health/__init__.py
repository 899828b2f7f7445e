"""Reads the live machine and holds the rules about it, for both `health` and `validate`.

A health check runs every few seconds from a zip without bytecode, so each import here is compiled
every time. Nothing in this package imports `core.collect` or `core.facts` on its way to a verdict.
"""
