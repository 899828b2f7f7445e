"""Random layers, and what they merge to."""

import posixpath
import random
import tarfile

from envcheck.core.filesystem import DIRECTORY, FILE, LINK
from tests.support.archives import Layout, Link, files_of, hard, tar, write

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
