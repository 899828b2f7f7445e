"""A pytest plugin that ends the run by saying which tests this machine could not run."""

from collections import Counter

from tests.support.needs import CANNOT_RUN

_MAX_REASONS = 8
_FIX = """To run them all: sudo .ci/install && ./nox -s tests
That needs Debian or Ubuntu with micromamba on PATH. Run it outside a container, which has no Docker
engine and may not make namespaces."""


def pytest_unconfigure(config):
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    if reporter is None or hasattr(config, "workerinput") or not reporter.stats:
        return

    reasons = Counter()
    for report in reporter.stats.get("skipped", ()):
        _, mark, reason = report.longrepr[2].partition(CANNOT_RUN)
        if mark:
            reasons[reason] += 1

    if not reasons:
        reporter.line("No test lacked anything on this machine.")
        return

    reporter.line(f"{reasons.total()} tests could not run on this machine:")
    for reason, count in reasons.most_common(_MAX_REASONS):
        reporter.line(f"{count:>6}  {reason}")
    reporter.line(_FIX)
