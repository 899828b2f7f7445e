"""Every harness of tests/fuzz, on seeded damage to its sound input."""

import random
from collections import Counter

import pytest

from tests.fuzz import harnesses
from tests.support.linker import damaged

HARNESSES = harnesses()
ROUNDS = {"elf": 1200, "archive": 100, "matrix": 200, "saved_facts": 100, "shell": 200, "host": 200}
PIECES = (
    b"9" * 5000,
    b"\n",
    b"\r\n",
    b"\0",
    b"\xff",
    "\u0663\xb2".encode(),
    b"(" * 2000,
    b'"',
    b"'",
    b"\\",
    b"$",
    b" ",
)


def changed(seed, chance):
    """Values overwritten, as by a bad disk, or pieces dropped, doubled and added, as by hand."""
    if chance.random() < 0.5:
        filled = [range(at, at + 8) for at in range(0, len(seed), 8) if any(seed[at : at + 8])]
        return damaged(seed, chance, filled)
    start = chance.randrange(len(seed))
    end = start + chance.choice((0, 1, 4, 16))
    return (
        seed[:start] + chance.choice((b"", seed[start:end] * 2, chance.choice(PIECES))) + seed[end:]
    )


@pytest.mark.parametrize("name", HARNESSES)
def test_damage_is_read_or_refused_and_raises_nothing_else(name, tmp_path):
    harness, chance = HARNESSES[name], random.Random(0)
    seeds = harness.seeds(tmp_path)
    for seed in seeds:
        harness.read(seed)
    outcomes = Counter(
        harness.accepts(changed(chance.choice(seeds), chance)) for _ in range(ROUNDS.get(name, 300))
    )
    assert set(outcomes) == {True, not harness.refusals}
