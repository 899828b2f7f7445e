"""Rules judge facts, and open no file and start no process. `engine.define` says how to write one."""
