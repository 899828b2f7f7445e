"""Tells whether a GPU image or node will run your job.

The public interface is the `envcheck` command, the pytest plugin, the formats of matrices, facts
and reports, and the names in `__all__`, with which other packages add rules and components. Every
module is private.

To follow a run through the code, start at `cli/main.py`, then read `cli/validate.py` and
`run/pipeline.py`.
"""

from envcheck.release import VERSION

__version__ = VERSION
__all__ = ["Case", "Facts", "Finding", "Outcome", "component", "copies", "finding", "rule"]

# `envcheck health` starts here every few seconds, so nothing is imported until it is used, not
# even `typing`.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from envcheck.plugins.api import Case, Facts, Finding, Outcome, component, copies, finding, rule
else:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module 'envcheck' has no attribute {name!r}")

        from envcheck.plugins import api

        return getattr(api, name)
