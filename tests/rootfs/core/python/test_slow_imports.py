"""An import that runs out of time is slow or it hangs, and is never a pass."""

import pytest

DECLARED = 'imports = ["trainer"]'
SLOW = (
    "import importlib, time\nfor n in range(200):\n    importlib.import_module(f'trainer.m{n}')\n"
    "    time.sleep(0.1)"
)
RETRYING = (
    "import time\nwhile True:\n    try:\n        import absent\n    except ImportError:\n"
    "        time.sleep(0.1)"
)


@pytest.mark.integration
def test_one_that_is_still_loading_is_unknown_and_stops_the_run(root):
    for number in range(200):
        root.write(f"trainer/m{number}.py")
    root.package("trainer", source=SLOW)
    found = root.judge(DECLARED, "exec", timeout=3).only(
        "unknown", "python-import", "trainer", "is too slow", "--timeout"
    )
    assert found.blocks()


@pytest.mark.integration
def test_trying_one_module_over_and_over_is_a_hang(root):
    root.package("trainer", source=RETRYING)
    root.judge(DECLARED, "exec", timeout=4).only("fail", "python-import", "trainer", "hangs")
