"""The reader of the amdsmi binding, on damaged source."""

import contextlib
import random

from envcheck.core.subjects.rocm import amdsmi_source as sources
from tests.support.rocm import BESIDE, IMPORTS_IT


def test_damaged_source_raises_only_the_parsers_own_error():
    chance = random.Random(3)
    parsed = 0
    for _ in range(400):
        text = list(BESIDE + IMPORTS_IT)
        for _ in range(chance.randint(1, 3)):
            text[chance.randrange(len(text))] = chance.choice("\0\n (']\\x\udcff")
        source = "".join(text)
        assert sources.read_search_order(source)
        with contextlib.suppress(sources.SourceError):
            assert all(
                name.startswith("amdsmi_") for name in sources.find_required_functions(source)
            )
            sources.find_amdsmi_import(source)
            parsed += 1
    assert parsed
