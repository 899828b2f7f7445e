"""How an import that is slow is told from one that hangs."""

import os
import sys

import pytest

from envcheck.core.process.child import run_child
from envcheck.core.process.hang_detector import HangDetector, Sample


@pytest.mark.parametrize(
    ("beats", "pages", "cpu", "excuse"),
    [
        pytest.param(lambda t: min(t, 5), lambda t: 0, 0.0, "", id="sleeps"),
        pytest.param(lambda t: min(t, 5), lambda t: 0, 1.0, "", id="spins"),
        pytest.param(lambda t: min(t, 5), lambda t: 0, 0.2, "", id="spins on a busy machine"),
        pytest.param(
            lambda t: min(t, 5), lambda t: 0, 0.02, "it was waiting for a CPU", id="starved"
        ),
        pytest.param(
            lambda t: t // 40, lambda t: 0, 0.0, "it was still loading", id="a module now and then"
        ),
        pytest.param(
            lambda t: 1, lambda t: t, 0.0, "it was still loading", id="one library from a slow disk"
        ),
    ],
)
def test_what_counts_as_a_hang(beats, pages, cpu, excuse, monkeypatch):
    monkeypatch.setattr("time.monotonic", lambda: 0.0)
    pace = HangDetector(120)
    for second in range(120):
        pace.add_sample(
            Sample(second, beats(second), pages(second), cpu * second, runnable=cpu > 0)
        )
    assert pace.explain_slowness() == excuse


def test_the_kernel_tells_that_a_child_runs():
    pace, samples = HangDetector(0.5), []
    pace.add_sample = samples.append
    spin = "import time\nwhile time.process_time() < 0.3: pass"
    run_child([sys.executable, "-Sc", spin], env=os.environ, cwd="/", timeout=120, watch=pace.watch)
    assert any(sample.runnable for sample in samples)
    assert 0 < max(sample.cpu for sample in samples) < 1
