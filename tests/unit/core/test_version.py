import operator
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from envcheck.core.version import Range, RangeError, version_numbers

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)
COMPARE = {
    "": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
prefixes = st.lists(st.integers(0, 3), min_size=1, max_size=3).map(tuple)
clauses = st.lists(st.tuples(st.sampled_from(sorted(COMPARE)), prefixes), min_size=1, max_size=3)
# Every release that a range of `clauses` can tell from its neighbours.
RELEASES = [(a, b, c) for a in range(5) for b in range(5) for c in range(5)]


def dotted(parts):
    return ".".join(map(str, parts))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("24.10-1.1.4.0", (24, 10)),
        ("2.21.5.60304-76", (2, 21, 5, 60304)),
        ("2.8.0a0+git7d205b2", (2, 8, 0)),
        ("1:2.36-9+deb12u4", (2, 36)),
        (" v22.04", (22, 4)),
        ("trixie/sid", ()),
        ("", ()),
    ],
)
def test_numbers(text, expected):
    assert version_numbers(text) == expected


@pytest.mark.parametrize(
    ("text", "version", "expected"),
    [
        ("12.4", "12.4.1", True),
        ("<=12.4", "12.4.1", True),
        (">12.4", "12.4.1", False),
        ("3.1", "3.10.2", False),
        (">=12.4", "12", None),
        (">=12.4", "13", True),
        (">=12.0", "12", True),
        (">=12.4", None, None),
        (">=12.4", "unknown", None),
        ("*", None, True),
        ("~=12.4", "12.9", True),
        ("~=12.4", "13.0", False),
        ("~=12.4.1", "12.5.0", False),
        ("===2.6.0+cu124", "2.6.0+cu124", True),
        ("===2.6.0+cu124", "2.6.0+cpu", False),
        ("===2.7.0rc1", "2.7.0rc1+cpu", False),
        ("===2.7.0rc1+*", "2.7.0rc1+cpu", True),
        ("===2.7.0rc1+*", "2.7.0rc1", True),
        ("===2.7.0rc1+*", "2.7rc1+cpu", True),
        ("===2.7.dev1+*", "2.7.0.0.dev1", True),
        ("===2.7rc1+*", "2.70rc1", False),
        ("===2.0.7rc1+*", "2.7rc1", False),
        ("===2.7.0rc1+*", "2.7.0rc10", False),
        ("===2.7.0rc1+*", "2.7.0+cpu", False),
        ("===2.21.5", "2", None),
        ("===2.21.5", None, None),
    ],
)
def test_accepts(text, version, expected):
    assert Range.parse(text).accepts(version) is expected


def test_a_complete_version_ends_in_zeros():
    assert Range.parse("2.6.0").accepts("2.6", complete=True) is True
    assert Range.parse(">=2.6.1").accepts("2.6", complete=True) is False
    assert Range.parse("===2.6.1").accepts("2.6", complete=True) is False


@pytest.mark.parametrize(
    ("typed", "plain"),
    [
        (">= 2.21", ">=2.21"),
        ("\u2265\xa02.21", ">=2.21"),
        ("V12.4", "12.4"),
        ("== 12.4", "12.4"),
        ("12.x", "12"),
        ("==12.*", "12"),
        (" >=12.4 , <13, ", ">=12.4,<13"),
        (">= 12.4 < 13", ">=12.4,<13"),
    ],
)
def test_spellings_give_the_same_range(typed, plain):
    assert Range.parse(typed) == Range.parse(plain)
    assert Range.parse(typed).text == plain


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("", "empty"),
        ("=>2", '">=2"'),
        ("12-13", '">=12,<=13"'),
        ("12 to 13", '">=12,<=13"'),
        ("12.4+", '">=12.4"'),
        ("^12.4", '">=12.4,<13"'),
        ("~=12", '">=12"'),
        ("12,4", '"12.4"'),
        ("24.10-1.1.4.0", '"===24.10-1.1.4.0"'),
        ("2.6.0+cu124", '"===2.6.0+cu124"'),
        ("12 || 13", "[[allow]]"),
        (">=13,<12", "no version can satisfy"),
        (">12,<13", "no version can satisfy"),
        ("===", "one whole version"),
        ("latest", "such as"),
        ("9" * 5000, "such as"),
    ],
    ids=lambda text: text[:20],
)
def test_refusals_say_what_to_write(text, advice):
    with pytest.raises(RangeError, match=re.escape(advice)):
        Range.parse(text)


def test_two_exact_versions_have_nothing_in_common():
    assert (Range.parse("===1.0") & Range.parse("===1.0+cpu")).accepts("1.0") is False

    one_build = Range.parse("===1.0rc1+*") & Range.parse("===1.0rc1+cpu")
    assert one_build.accepts("1.0rc1+cpu") is True
    assert one_build.accepts("1.0rc1+cu124") is False
    assert (Range.parse("===1.0rc1+*") & Range.parse("===1.0rc2+*")).accepts("1.0rc1") is False


@seeded
@given(clauses, prefixes)
def test_agrees_with_comparing_every_release(parts, known):
    text = ",".join(sign + dotted(prefix) for sign, prefix in parts)
    inside = {
        r
        for r in RELEASES
        if all(COMPARE[sign](r[: len(prefix)], prefix) for sign, prefix in parts)
    }
    if not inside:
        with pytest.raises(RangeError, match="no version can satisfy"):
            Range.parse(text)
        return
    possible = {release in inside for release in RELEASES if release[: len(known)] == known}
    assert Range.parse(text).accepts(dotted(known)) is (
        possible.pop() if len(possible) == 1 else None
    )
    assert Range.parse(text).accepts(dotted(known), complete=True) is ((*known, 0, 0)[:3] in inside)


@seeded
@given(st.text("0129.,<>=!~^*xv+-: ", max_size=10) | st.text(max_size=6))
def test_any_text_is_refused_or_has_a_plain_spelling(text):
    try:
        parsed = Range.parse(text)
    except RangeError:
        return
    assert Range.parse(parsed.text) == parsed
