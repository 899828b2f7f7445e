"""Layers merge as an engine merges them."""

import posixpath
import random
import tarfile

import pytest

from envcheck.core.filesystem import DIRECTORY, FILE, LINK
from tests.support.archives import PACK, Layout, Link, files_of, hard, in_docker, saved, tar, write
from tests.support.images import run

OPAQUE = ".wh..wh..opq"


def contents(tree, folder="/"):
    found = {}
    for name, kind in tree.entries(folder).items():
        path = posixpath.join(folder, name)
        found[path[1:]] = (
            Link(tree.lstat(path).target)
            if kind == LINK
            else tree.text(path)
            if kind == FILE
            else None
        )
        found.update(contents(tree, path) if kind == DIRECTORY else {})
    return found


def merged(folder, layers, pack="plain", form="plain"):
    layout = Layout()
    files = layout.holding(layout.image(list(map(tar, layers)), pack))
    with files_of(write(folder / f"image-{form}", files, form)) as tree:
        return contents(tree)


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


def random_layers(seed, top, across):
    """Layers as a builder writes them, and the files that a flat model ends with."""
    chance, state, layers = random.Random(seed), {}, []
    for _ in range(4):
        layer = {top: None}
        for _ in range(chance.randrange(8)):
            _change(chance, layer, state if across else {}, top)
        markers = [path for path in layer if "/.wh." in path]
        lower = dict(state)
        gone = [
            posixpath.dirname(m) + "/" if m.endswith(OPAQUE) else m.replace("/.wh.", "/") + "/"
            for m in markers
        ]
        gone += [path + "/" for path, content in layer.items() if content is not None]
        state = {
            path: content
            for path, content in state.items()
            if not (path + "/").startswith(tuple(gone))
        }
        for path, content in layer.items():
            if isinstance(content, Link) and content.type == tarfile.LNKTYPE:
                content = layer.get(content.target) or lower[content.target]
            state.update({} if path in markers else {path: content})
        layers.append(layer)
    return layers, state


def _change(chance, layer, lower, top):
    parts = [top, *chance.choices("abc", k=chance.randint(1, 3))]
    *parents, path = ("/".join(parts[: end + 1]) for end in range(len(parts)))
    linked = {content.target for content in layer.values() if isinstance(content, Link)}
    if any(layer.get(parent) is not None or _whiteout(parent) in layer for parent in parents):
        return
    if (
        path in layer
        or _whiteout(path) in layer
        or any(target in (*parents, path) for target in linked)
    ):
        return
    layer.update(dict.fromkeys(parents))
    untouched = {
        name: v
        for name, v in lower.items()
        if not any(f"{name}/".startswith(f"{p}/") for p in [*layer][1:])
    }
    files = [
        name
        for name, v in {**untouched, **layer}.items()
        if isinstance(v, str) and v and name != path
    ]
    options = [
        {path: f"file {chance.random()}"},
        {path: None},
        {path: Link("nowhere")},
        {_whiteout(path): ""},
    ]
    options += [
        {path: None, f"{path}/{OPAQUE}": ""},
        *([{path: hard(chance.choice(files))}] if files else []),
    ]
    layer.update(chance.choice(options))


def _whiteout(path):
    return "{}/.wh.{}".format(*posixpath.split(path))


def many(seeds, across):
    """Independent cases side by side in one image."""
    cases = [random_layers(seed, f"case{seed}", across) for seed in seeds]
    layers = [{k: v for own, _ in cases for k, v in own[number].items()} for number in range(4)]
    return layers, {path: content for _, state in cases for path, content in state.items()}


@pytest.mark.parametrize("pack", PACK)
def test_random_layers_agree_with_a_model(tmp_path, pack):
    layers, expected = many(range(100), across=True)
    assert merged(tmp_path, layers, pack) == expected


def test_random_layers_agree_with_docker(tmp_path):
    """Its overlay drivers refuse a hard link into a lower layer."""
    layers, _ = many(range(100, 140), across=False)
    with in_docker(tmp_path, list(map(tar, layers))) as tag:
        container = run("docker", "create", tag, "none")
        try:
            run("docker", "export", "--output", tmp_path / "export.tar", container)
        finally:
            run("docker", "rm", container)
    with tarfile.open(tmp_path / "export.tar") as export:
        own = [member for member in export if member.name.startswith("case")]
        expected = {
            m.name: None
            if m.isdir()
            else Link(m.linkname)
            if m.issym()
            else export.extractfile(m).read().decode()
            for m in own
        }
    assert merged(tmp_path, layers) == expected
