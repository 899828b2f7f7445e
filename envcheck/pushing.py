"""Pushes one image id under a name, whatever that name has come to mean meanwhile."""

import re
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from envcheck.errors import TargetError, UsageError
from envcheck.targets.archives.registry import LOOPBACK
from envcheck.targets.containers import architecture_of, familiar
from envcheck.targets.engine import Engine
from envcheck.targets.transport import last_line

_HOST = r"(?:[A-Za-z0-9][A-Za-z0-9.-]*|\[[0-9A-Fa-f:]+\])(?::\d+)?"
_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_NAME = re.compile(rf"(?P<repository>(?:{_HOST}/)?{_PART}(?:/{_PART})*)(?::(?P<tag>\w[\w.-]{{0,127}}))?", re.ASCII)
_DIGEST = r"sha256:[0-9a-f]{64}"


class Shipment(NamedTuple):
    id: str
    destination: str  # with its tag

    @property
    def repository(self) -> str:
        return self.destination.rpartition(":")[0]


def find_image(engine: Engine, reference: str, destination: str | None, platform: str | None) -> Shipment:
    """What a name means now. An absent image is not pulled: it would only be pushed back."""
    reference = reference.removeprefix("docker://")
    if not _NAME.fullmatch(re.sub(rf"@{_DIGEST}$", "", reference)):
        raise UsageError(f"{reference.rpartition('@')[2]!r} is not the name of an image. Only images can be pushed.")
    named = destination if destination is None else _tagged(destination.removeprefix("docker://"))
    record = engine.inspect("image", reference)
    if record is None:
        raise TargetError(f"{engine.name} has no image {reference}, so nothing was pushed. Build or load it first.")
    if platform and record.get("Architecture") != architecture_of(platform):
        built = f"{reference} is built for {record.get('Architecture')}"
        raise TargetError(f"{built}, so nothing was pushed. Build it for {platform}, or leave --platform out.")
    return Shipment(_id(record["Id"]), named or _own_tag(reference, record.get("RepoTags") or []))


def push(engine: Engine, image: Shipment, with_skopeo: bool = False) -> str:
    """Returns NAME@DIGEST."""
    if engine.name == "docker" and not with_skopeo:
        return _push_by_name(engine, image)
    with tempfile.TemporaryDirectory(prefix="envcheck-") as scratch:
        file = Path(scratch, "digest")
        option, destination = f"--digestfile={file}", f"docker://{image.destination}"
        if engine.name == "podman":
            _call(engine, "push", option, "--", image.id, destination)
        else:
            plain = ["--dest-tls-verify=false"] if LOOPBACK.match(image.destination) else []  # as Docker has it
            _copy(engine, option, *plain, "--", f"docker-daemon:{image.id}", destination)
        return f"{image.repository}@{file.read_text().strip()}"


def _copy(engine: Engine, *words: str) -> None:
    # skopeo reads neither DOCKER_HOST nor Docker's contexts.
    host = engine.call("context", "inspect", "--format={{.Endpoints.docker.Host}}").stdout.strip()
    argv = ["skopeo", "copy", "--quiet", *[f"--src-daemon-host={host}"] * bool(host), *words]
    done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if done.returncode:
        fix = "Check the registry's name, the login, and skopeo's registries.conf."
        raise TargetError(f"The image passed, and `skopeo copy` failed: {last_line(done.stderr)}\n{fix}")


def _push_by_name(engine: Engine, image: Shipment) -> str:
    """Docker pushes names only. So the name is pointed at the id, and what went out is traced back to an id."""
    stray = _push_retagged(engine, image)
    if _resolve(engine, stray) == image.id:
        return stray
    raise TargetError(
        f"Something moved {image.destination} as the push began, and {stray} went out unchecked. "
        f"The registry's tag {_set_right(engine, image)}.\n"
        "Delete the unchecked digest from the registry. Give each job on this engine a tag of its own, or add --skopeo."
    )


def _set_right(engine: Engine, image: Shipment) -> str:
    try:
        pushed = _push_retagged(engine, image)
        if _resolve(engine, pushed) == image.id:
            return f"has been set to the checked one, {pushed}"
        return f"moved again, and is now {pushed}, which is unchecked too"
    except TargetError as error:
        return f"may still be that image, since the checked one could not be pushed over it ({error})"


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
    """Docker drops the default registry from a name, and Podman adds one to a short name. Neither may be a guess."""
    wanted = reference if ":" in reference.rpartition("/")[2] else f"{reference}:latest"
    if familiar(wanted) in map(familiar, tags) and f"localhost/{wanted}" not in tags:
        return wanted
    longer = sorted(tag for tag in tags if tag.endswith(f"/{wanted}"))
    if len(longer) == 1:
        return longer[0]
    if longer:
        raise UsageError(f"{reference} may mean {' or '.join(longer)}. Write the whole name, or add --to NAME:TAG.")
    raise UsageError(f"{reference} is an id or a digest, which says nothing of where it goes. Add --to NAME:TAG.")
