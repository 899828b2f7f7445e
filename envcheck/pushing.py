"""Pushes one image id under a name, whatever that name has come to mean meanwhile."""

import re
import tempfile
from pathlib import Path
from typing import NamedTuple

from envcheck.errors import TargetError, UsageError
from envcheck.targets.engine import Engine
from envcheck.targets.transport import last_line

_HOST = r"(?:[A-Za-z0-9][A-Za-z0-9.-]*|\[[0-9A-Fa-f:]+\])(?::\d+)?"
_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_NAME = re.compile(rf"(?P<repository>(?:{_HOST}/)?{_PART}(?:/{_PART})*)(?::(?P<tag>\w[\w.-]{{0,127}}))?", re.ASCII)
_DIGEST = r"sha256:[0-9a-f]{64}"
_ATTEMPTS = 3


class Shipment(NamedTuple):
    id: str
    destination: str  # with its tag

    @property
    def repository(self) -> str:
        return self.destination.rpartition(":")[0]


def find_image(engine: Engine, reference: str, destination: str | None) -> Shipment:
    """What a name means now. An absent image is not pulled: it would only be pushed back."""
    reference = reference.removeprefix("docker://")
    if not _NAME.fullmatch(re.sub(rf"@{_DIGEST}$", "", reference)):
        raise UsageError(f"{reference.rpartition('@')[2]!r} is not the name of an image. Only images can be pushed.")
    named = destination if destination is None else _tagged(destination.removeprefix("docker://"))
    record = engine.inspect("image", reference)
    if record is None:
        raise TargetError(f"{engine.name} has no image {reference}, so nothing was pushed. Build or load it first.")
    return Shipment(_id(record["Id"]), named or _own_tag(reference, record.get("RepoTags") or []))


def push(engine: Engine, image: Shipment) -> str:
    """Returns NAME@DIGEST."""
    if engine.name == "podman":
        with tempfile.TemporaryDirectory(prefix="envcheck-") as scratch:
            file = Path(scratch, "digest")
            _call(engine, "push", f"--digestfile={file}", "--", image.id, f"docker://{image.destination}")
            return f"{image.repository}@{file.read_text().strip()}"
    return _push_by_name(engine, image)


def _push_by_name(engine: Engine, image: Shipment) -> str:
    """Docker pushes names only. So the name is pointed at the id, and what went out is traced back to an id."""
    strays: list[str] = []
    for _ in range(_ATTEMPTS):
        pushed = _push_retagged(engine, image)
        if _resolve(engine, pushed) == image.id:
            break
        strays.append(pushed)
    if strays:
        state = "may be that image" if len(strays) == _ATTEMPTS else f"has been set to the checked one, {pushed}"
        raise TargetError(
            f"Something moved {image.destination} as the push began, and {strays[-1]} went out unchecked. "
            f"The registry's tag {state}.\n"
            "Delete the unchecked digest from the registry, and give each job on this engine a tag of its own."
        )
    return pushed


def _push_retagged(engine: Engine, image: Shipment) -> str:
    """A build that has taken the name meanwhile gets it back."""
    holder = _resolve(engine, image.destination)
    if holder != image.id:
        _call(engine, "tag", "--", image.id, image.destination)
    try:
        said = _call(engine, "push", "--", image.destination)
    finally:
        if holder not in (None, image.id) and _resolve(engine, image.destination) == image.id:
            engine.call("tag", "--", str(holder), image.destination)
    digests = re.findall(rf"digest: ({_DIGEST})", said)
    if not digests:
        raise TargetError(f"`docker push` named no digest. Check what {image.destination} is in the registry.")
    return f"{image.repository}@{digests[-1]}"


def _call(engine: Engine, *words: str) -> str:
    done = engine.call(*words, timeout=None)
    if done.returncode:
        cause = last_line(done.stderr) or f"status {done.returncode}"
        fixes = {"push": f"Check the registry's name, and run `{engine.name} login`.", "tag": "Build it again."}
        raise TargetError(f"The image passed, and `{engine.name} {words[0]}` failed: {cause}\n{fixes[words[0]]}")
    return done.stdout


def _resolve(engine: Engine, name: str) -> str | None:
    record = engine.inspect("image", name)
    return _id(record["Id"]) if record else None


def _id(text: str) -> str:
    return "sha256:" + text.removeprefix("sha256:")


def _tagged(name: str) -> str:
    found = _NAME.fullmatch(name)
    if found is None or re.fullmatch(r"(sha256:)?[0-9a-f]{64}", name):
        raise UsageError("--to takes NAME:TAG, with NAME in lower case and neither a login nor a digest.")
    return name if found["tag"] else f"{name}:latest"


def _own_tag(reference: str, tags: list[str]) -> str:
    """As the engine spells it: Podman adds a registry to short names, and Docker drops the default one."""
    for wanted in (reference, f"{reference}:latest"):
        for tag in sorted(tags, key=lambda tag: tag != wanted):
            if tag == wanted or wanted.endswith(f"/{tag}"):
                return wanted
            if tag.endswith(f"/{wanted}"):
                return tag
    raise UsageError(f"{reference} is an id or a digest, which says nothing of where it goes. Add --to NAME:TAG.")
