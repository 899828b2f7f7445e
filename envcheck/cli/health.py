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
    from envcheck.matrix.health import expected_of

    try:
        with contextlib.suppress(EnvcheckError):
            return expected_of(load(*names))

        # The matrix may name a plugin's component. Plugins are slow to load, so they come last.
        from envcheck.plugins.loading import load_plugins

        load_plugins()
        return expected_of(load(*names))
    except EnvcheckError as error:
        raise command.Refused(str(error)) from None
