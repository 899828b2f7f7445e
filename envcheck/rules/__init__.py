"""Rules judge facts. They open no file and start no process.

`envcheck.rules.engine.define` says how to write one.
"""
