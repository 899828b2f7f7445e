"""`envcheck health`, from the installed package. It parses its own arguments, as a bundle does."""

import contextlib
from collections.abc import Sequence

from envcheck.core.frameworks.health import with_frameworks
from envcheck.core.health import command
from envcheck.core.health.records import Expected
from envcheck.errors import EnvcheckError


def main(words: Sequence[str]) -> int:
    """Run the health check with the words after `health`, and return its exit status."""
    return command.main(words, _load_expectations)


def _load_expectations(names: Sequence[str]) -> Expected:
    """Return what the named matrices expect of this machine."""
    if not names:
        return with_frameworks(Expected())

    # The rules take longer to import than the check takes, so a waiver's rule is not looked up.
    from envcheck.matrix import load
    from envcheck.matrix.health import make_health_expectations

    try:
        with contextlib.suppress(EnvcheckError):
            return make_health_expectations(load(*names))

        # The matrix may name a plugin's component. Plugins are slow to load, so they come last.
        from envcheck.plugins.loading import load_plugins

        load_plugins()
        return make_health_expectations(load(*names))
    except EnvcheckError as error:
        raise command.InvalidUsage(str(error)) from None
