"""The live machine: how it is read, and the rules about it, for both `envcheck health` and `envcheck validate`.

A health check runs every few seconds from a zip without bytecode, so each import here is compiled every time.
Nothing in this package imports `core.collect` or `core.facts` on its way to a verdict.
"""
