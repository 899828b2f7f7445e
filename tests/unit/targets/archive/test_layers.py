"""Layers merge as an engine merges them."""

import pytest

from tests.support.archives import PACK, Link, files_of, hard, saved, tar, write
from tests.support.layers import OPAQUE, many, merged


@pytest.mark.parametrize(
    ("layers", "expected"),
    [
        ([{"a/x": "1", "b": "2"}, {".wh.a": ""}, {"a/y": "3"}], {"a": None, "a/y": "3", "b": "2"}),
        (
            [{"a/b/x": "1"}, {"a/b/y": "2", f"a/{OPAQUE}": ""}],
            {"a": None, "a/b": None, "a/b/y": "2"},
        ),
        ([{"a": "1"}, {"a": "2", ".wh.a": ""}], {"a": "2"}),
        ([{"a": "1"}, {OPAQUE: "", "b": "2"}], {"b": "2"}),
        ([{"a/x": "1"}, {"a": "2"}, {"a": None}], {"a": None}),
        ([{"a": "1"}, {"b": hard("a")}, {".wh.a": ""}], {"b": "1"}),
        ([{"a": "1"}, {".wh.a": "", "b": hard("./a")}], {"b": "1"}),
        ([{"a": "1", "b": hard("a")}, {"a": "2"}], {"a": "2", "b": "1"}),
        ([{".wh..wh.plnk/7": "1", "a": hard(".wh..wh.plnk/7")}], {"a": "1"}),
        ([{"d": None, "l": Link("/d"), "l/x": "1"}], {"d": None, "l": Link("/d"), "d/x": "1"}),
        ([{"d": None, "l": Link("d")}, {"l/x": "1"}], {"d": None, "l": None, "l/x": "1"}),
        ([{"a": "1"}, {}, {"a": "2"}, {}, {"a": "1"}], {"a": "1"}),
        ([{"a": "1"}, {".wh.": "", ".wh..": "", ".wh...": "", ".wh.none": ""}], {"a": "1"}),
        (
            [{"../../a": "1", "/b": "2", "l": Link("../.."), "l/c": "3"}],
            {"a": "1", "b": "2", "l": Link("../.."), "c": "3"},
        ),
    ],
)
@pytest.mark.parametrize(
    ("pack", "form"), [("plain", "folder"), ("zstd", "plain"), ("plain", "gzip")]
)
def test_cases(tmp_path, layers, expected, pack, form):
    assert merged(tmp_path, layers, pack, form) == expected


def test_links_stay_inside_and_loops_end(tmp_path):
    (tmp_path / "outside").write_text("the host's")
    layer = {
        "out": Link(str(tmp_path / "outside")),
        "up": Link("../outside"),
        "a": Link("b"),
        "b": Link("a"),
    }
    with files_of(write(tmp_path / "image", saved([tar(layer)]), "folder")) as tree:
        assert [tree.read(f"/{name}") for name in layer] == [None] * 4


def test_hard_links_share_an_identity_and_other_files_do_not(tmp_path):
    with files_of(
        write(tmp_path / "a", saved([tar({"a": "1"}), tar({"b": "1", "c": hard("a")})]))
    ) as tree:
        assert tree.stat("/a").identity == tree.stat("/c").identity != tree.stat("/b").identity


@pytest.mark.parametrize("pack", PACK)
def test_random_layers_agree_with_a_model(tmp_path, pack):
    layers, expected = many(range(100), across=True)
    assert merged(tmp_path, layers, pack) == expected
