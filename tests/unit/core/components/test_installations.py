"""Version codes, and the table of components."""

import re

import pytest

from envcheck.core.components.table import BY_NAME, COMPONENTS
from envcheck.core.frameworks.registry import FRAMEWORKS


@pytest.mark.parametrize(
    ("name", "code", "version"),
    [
        ("nccl", 2803, "2.8.3"),
        ("nccl", 23207, "2.32.7"),
        ("cudnn", 8906, "8.9.6"),
        ("cudnn", 92801, "9.28.1"),
        ("cuda", 13050, "13.5"),
    ],
)
def test_version_codes(name, code, version):
    assert BY_NAME[name].code.version(code) == version


def test_the_tables_agree_with_themselves():
    names = [name for spec in COMPONENTS for name in (spec.name, *spec.aliases)]
    assert len(set(names)) == len(names)
    for spec in COMPONENTS:
        assert not spec.embedded or re.compile(spec.embedded).groups == 1
        assert bool(spec.headers) == bool(spec.macros)
        assert spec.code or not (spec.call and spec.call.style in ("returns", "fills"))
    modules = [framework.module for framework in FRAMEWORKS]
    assert all(
        modules.index(earlier) < modules.index(f.module)
        for f in FRAMEWORKS
        for earlier in f.imports_first
    )
