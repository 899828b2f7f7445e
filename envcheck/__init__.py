"""Tells whether a GPU image or node will run your job.

The public interface is the `envcheck` command, the pytest plugin, and the formats of matrices, facts and
reports. Every module of this package is private.
"""

__version__ = "0.1.0"
