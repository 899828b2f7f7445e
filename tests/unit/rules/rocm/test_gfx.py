"""Which code runs on which AMD GPU, the override variable, and the table of drivers."""

import pytest

from envcheck.core.subjects.rocm.data import RELEASES_BY_DRIVER, ROCM_RELEASES, parse_gfx_override
from envcheck.model.rocm.targets import GfxTarget, runs_on_gpu


@pytest.mark.parametrize(
    ("code", "gpu", "expected"),
    [
        ("gfx90a", "gfx90a:sramecc+:xnack-", True),
        ("gfx90a", "gfx942", False),
        ("gfx1030", "gfx1031", False),
        ("gfx10-3-generic", "gfx1031", True),
        ("gfx9-generic", "gfx90a", False),
        ("gfx11-generic", "gfx1154", True),
        ("gfx11-generic", "gfx1170", False),
        ("gfx12-5-generic", "gfx1250", True),
        ("gfx9-4-generic:xnack+", "gfx950:xnack-", False),
        ("gfx90a:xnack+", "gfx90a:xnack+", True),
        ("gfx90a:xnack+", "gfx90a:xnack-", False),
        ("gfx90a:xnack+", "gfx90a", None),
        ("gfx90a:xnack+ gfx90a:xnack-", "gfx90a", True),
        ("gfx90a:sramecc+:xnack-", "gfx90a:xnack-", None),
        ("gfx90a:sramecc+:xnack- gfx90a:sramecc-:xnack+", "gfx90a:xnack-:sramecc-", False),
    ],
)
def test_which_code_runs_on_which_gpu(code, gpu, expected):
    assert runs_on_gpu(map(GfxTarget.parse, code.split()), GfxTarget.parse(gpu)) is expected


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("9.0.10", "gfx90a"),
        (" 10.3.0", "gfx1030"),
        *((bad, None) for bad in ("", "10.3", "9.0.a", "11.0.0 ", "64.0.0")),
    ],
)
def test_the_override_is_read_as_the_runtime_reads_it(value, expected):
    assert parse_gfx_override(value) == expected


def test_the_table_of_drivers_names_known_releases_in_order():
    assert all(
        ROCM_RELEASES.index(first) < ROCM_RELEASES.index(last)
        for first, last in RELEASES_BY_DRIVER.values()
    )
