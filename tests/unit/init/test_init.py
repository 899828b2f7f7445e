"""`envcheck init`: its ranges, and a target that is not there."""

import random

from envcheck.cli.main import main
from envcheck.core.version import Range
from envcheck.init.choices import make_series_range


def test_nothing_is_printed_for_a_target_that_is_not_there(tmp_path, capsys):
    assert main(["init", str(tmp_path / "absent")]) == 3
    assert capsys.readouterr().out == ""


def test_a_range_accepts_the_versions_that_it_was_made_from():
    pick = random.Random(6).choice

    def version():
        digits = ".".join(pick(["0", "2", "04", "12", "100"]) for _ in range(pick([0, 1, 2, 3, 4])))
        return pick(["", "", "1:", "v"]) + digits + pick(["", "", "-1.1.4", "a0+git7", "rc2"])

    for versions in ([version() for _ in range(pick([1, 2, 3]))] for _ in range(1000)):
        assert all(Range.parse(make_series_range(versions)).accepts(each) for each in versions), (
            versions
        )
