"""Layers and archives written entry by entry, and the forms that real tools make of them."""

import contextlib
import gzip
import hashlib
import io
import json
import tarfile
import uuid
from pathlib import Path
from typing import NamedTuple

import zstandard

from envcheck.run.options import Options
from envcheck.run.pipeline import validate
from envcheck.targets.archive.image_selection import find_image
from envcheck.targets.archive.stacking import stack_layers
from envcheck.targets.archive.store import Store
from tests.support.images import LABEL, run
from tests.support.needs import need_docker, need_tool
from tests.support.roots import Verdict

OCI = "application/vnd.oci.image"
NAME = "org.opencontainers.image.ref.name"
PACK = {
    "plain": bytes,
    "gzip": lambda data: gzip.compress(data, 1, mtime=0),
    "zstd": zstandard.compress,
}


class Link(NamedTuple):
    target: str
    type: bytes = tarfile.SYMTYPE


def hard(target):
    return Link(target, tarfile.LNKTYPE)


def tar(entries):
    """By name: text or bytes for a file, None for a folder, a Link, or a Path of this machine."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in entries.items() if isinstance(entries, dict) else entries:
            member, data = tarfile.TarInfo(name), b""
            member.mode = 0o755
            if isinstance(content, Path):
                archive.add(content, name)
                continue
            if isinstance(content, Link):
                member.linkname, member.type = content
            elif content is None:
                member.type = tarfile.DIRTYPE
            else:
                data = content.encode() if isinstance(content, str) else content
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def digest(data):
    return "sha256:" + hashlib.sha256(data).hexdigest()


def config(layers, history=(), architecture="amd64", **settings):
    """In `history`, an ENV makes no layer."""
    steps = [{"created_by": step, "empty_layer": "ENV " in step} for step in history]
    rootfs = {"type": "layers", "diff_ids": list(map(digest, layers))}
    return {
        "os": "linux",
        "architecture": architecture,
        "config": settings,
        "rootfs": rootfs,
        "history": steps,
    }


def saved(layers, tag="lab:1", **how):
    """The files of an old-style `docker save`."""
    described = json.dumps(config(layers, **how)).encode()
    files = {f"{number}/layer.tar": layer for number, layer in enumerate(layers)}
    name = f"{digest(described)[7:]}.json"
    manifest = [{"Config": name, "RepoTags": [tag], "Layers": list(files)}]
    return {**files, name: described, "manifest.json": json.dumps(manifest)}


class Layout:
    """The files of an OCI layout. Each method returns a descriptor."""

    def __init__(self):
        self.files = {"oci-layout": b'{"imageLayoutVersion": "1.0.0"}'}

    def blob(self, content, kind, **more):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        descriptor = {
            "mediaType": f"{OCI}.{kind}",
            "digest": digest(data),
            "size": len(data),
            **more,
        }
        self.files[blob_path(descriptor)] = data
        return descriptor

    def image(self, layers, pack="plain", described=None, **how):
        kind = "layer.v1.tar" + f"+{pack}" * (pack != "plain")
        self.layers = [self.blob(PACK[pack](layer), kind) for layer in layers]
        described = described or config(layers, **how)
        self.config = self.blob(described, "config.v1+json")
        platform = {key: described[key] for key in ("os", "architecture")}
        manifest = {"schemaVersion": 2, "config": self.config, "layers": self.layers}
        return self.blob(manifest, "manifest.v1+json", platform=platform)

    def index(self, *manifests):
        return self.blob(
            {"schemaVersion": 2, "mediaType": f"{OCI}.index.v1+json", "manifests": manifests},
            "index.v1+json",
        )

    def holding(self, *manifests):
        self.files["index.json"] = json.dumps({"schemaVersion": 2, "manifests": manifests}).encode()
        return self.files


def blob_path(descriptor):
    return "blobs/" + descriptor["digest"].replace(":", "/")


def named(descriptor, name):
    return {**descriptor, "annotations": {NAME: name}}


def write(path, files, form="plain"):
    """As a folder, or as a tar that is plain, gzip or zstd."""
    if form != "folder":
        path.write_bytes(PACK[form](tar(files)))
    for name, data in files.items() if form == "folder" else ():
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_bytes(data.encode() if isinstance(data, str) else data)
    return str(path)


@contextlib.contextmanager
def files_of(path):
    """The merged tree of an archive."""
    with contextlib.ExitStack() as stack:
        store = Store(str(path), stack)
        yield stack.enter_context(
            stack_layers(store, find_image(store, None, None)[2], lambda step: None)
        )


def judge(target, **options):
    options = Options(**{"tier": "static", **options})
    return Verdict(validate([str(target)], options, options.load_matrix(), lambda step: None))


@contextlib.contextmanager
def in_docker(folder, layers, **how):
    need_docker()
    tag = f"envcheck-test:{uuid.uuid4().hex[:12]}"
    run(
        "docker",
        "load",
        "--input",
        write(folder / "load.tar", saved(layers, tag, Labels={LABEL: tag}, **how)),
    )
    try:
        yield tag
    finally:
        run("docker", "rmi", "--force", tag)


def real_forms(folder, tag):
    """Every form that Docker, Podman and skopeo give an image, by name."""
    skopeo = (need_tool("skopeo"), "copy", "--quiet")
    podman = (need_tool("podman"), f"--root={folder}/podman", "--storage-driver=vfs")
    run("docker", "save", "--output", folder / "docker", tag)
    source = f"docker-archive:{folder}/docker"
    run(*skopeo, "--dest-compress-level=1", source, f"oci:{folder}/layout-gzip:lab")
    run(*skopeo, "--dest-compress-format=zstd", source, f"oci-archive:{folder}/oci-zstd:lab")
    run(*podman, "load", "--input", folder / "docker")
    run(*podman, "save", "--output", folder / "podman-docker", tag)
    run(
        *podman,
        "save",
        "--format=oci-dir",
        "--uncompressed",
        "--output",
        folder / "podman-layout",
        tag,
    )
    for name, pack in (("docker", "gzip"), ("podman-docker", "zstd"), ("oci-zstd", "gzip")):
        (folder / f"{name}-then-{pack}").write_bytes(PACK[pack]((folder / name).read_bytes()))
    return {name: folder / name for name in FORMS}


FORMS = (
    *("docker", "layout-gzip", "oci-zstd", "podman-docker", "podman-layout"),
    *("docker-then-gzip", "podman-docker-then-zstd", "oci-zstd-then-gzip"),
)
