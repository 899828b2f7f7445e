"""Rules about several nodes or containers as one job.

`envcheck.multinode.judge` runs what they judge, and calls them.
"""
