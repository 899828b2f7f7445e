"""Names of environment modules."""

import random

import pytest

from envcheck.core.formats.modulefiles import parse_cray_release, parse_listing, parse_modulerc
from envcheck.rules.modules.names import matches_module


@pytest.mark.parametrize(
    ("pattern", "name", "expected"),
    [
        ("gcc", "gcc/9.3.0", True),
        ("gcc", "gcc", True),
        ("gcc/9", "gcc/9.3.0", True),
        ("gcc/9", "gcc/90", False),
        ("gcc", "GCC/9", False),
        ("cray-hdf5", "cray-hdf5-parallel/1.12", False),
        ("craype-accel-*", "craype-accel-nvidia60", True),
        ("mpi/openmpi", "mpi/openmpi/4.1", True),
    ],
)
def test_names(pattern, name, expected):
    assert matches_module(pattern, name) is expected


def test_any_text_can_be_parsed():
    words = [
        "module-version",
        "module-alias",
        "module-hide",
        "set ModulesVersion",
        "hide_version(",
        "module_version(",
    ]
    words += ["#%Module CDT", "--hard", "/", "a/1", "20.06", "\\1", *"\"'{}()<>@:,\n\n   \0"]
    chance, kinds = random.Random(1), set()
    for _ in range(3000):
        text = "".join(
            chance.choice(words) + chance.choice(("", " ")) for _ in range(chance.randrange(8))
        )
        kinds.update(statement.kind for statement in parse_modulerc(text, "\\g"))
        assert all(row.name for row in parse_listing(text))
        assert (parse_cray_release(text) or "") in text
    assert kinds == {"alias", "hide", "forbid"}
