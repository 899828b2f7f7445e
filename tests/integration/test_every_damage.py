"""Every file that the collector reads, damaged in every way, and closed to its reader."""

import pytest

from tests.support import damage

pytestmark = pytest.mark.integration


def test_no_damage_ends_the_run(root):
    damage.furnish(root)
    files, ended = damage.files_read(root), []
    assert len(files) > 50
    for path in files:
        trials = {how: damage.damaged(root, path, how) for how in damage.DAMAGE}
        # Without its environment, nothing about a sandbox can be told.
        trials |= (
            {} if path.startswith("/.singularity.d/env/") else {"closed": damage.closed(root, path)}
        )
        for how, trial in trials.items():
            with trial:
                report = root.judge(damage.MATRIX).report
            ended += [(path, how, report.findings[0].message)] if report.exit_status == 3 else []
    assert ended == []
