"""Pushes one image id under a name, whatever that name has come to mean meanwhile."""

import os
import re
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from envcheck.errors import TargetError, UsageError
from envcheck.targets.container.engine import Engine
from envcheck.targets.container.engine_images import (
    Record,
    inspect_platform,
    is_index,
    is_same_platform,
    list_manifests,
    other_platforms,
    platform_of,
    read_saved_manifests,
    select_platform,
)
from envcheck.targets.container.target import familiar
from envcheck.targets.registry import LOOPBACK
from envcheck.targets.transport.collector import last_line, swept

_HOST = r"(?:[A-Za-z0-9][A-Za-z0-9.-]*|\[[0-9A-Fa-f:]+\])(?::\d+)?"
_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_NAME = re.compile(
    rf"(?P<repository>(?:{_HOST}/)?{_PART}(?:/{_PART})*)(?::(?P<tag>\w[\w.-]{{0,127}}))?", re.ASCII
)
_DIGEST = r"sha256:[0-9a-f]{64}"
_LAYER_PROGRESS = re.compile(r"^([0-9a-f]{12}): (.*)", re.MULTILINE)
_LAYER_SENT = ("Pushed", "Layer already exists", "Already exists", "Mounted from")
_PAUSE = 0.005  # seconds between two looks at a name


class Shipment(NamedTuple):
    id: str
    destination: str  # with its tag
    platform: str = ""  # the one that is judged
    is_part_of_index: bool = (
        False  # the id may stand for other platforms too, which must not go out
    )
    manifests: tuple[
        str, ...
    ] = ()  # the digests of the judged platform's manifest, where the engine tells them

    @property
    def repository(self) -> str:
        return self.destination.rpartition(":")[0]

    @property
    def platform_options(self) -> list[str]:
        """Without these, a whole index goes out. That keeps the attestations of an image with one platform."""
        return [f"--platform={self.platform}"] if self.is_part_of_index else []


class _Pushed(NamedTuple):
    reference: str | None  # NAME@DIGEST; None if the push was stopped because the name had moved
    is_checked: bool


def find_image(
    engine: Engine, reference: str, destination: str | None, platform: str | None
) -> Shipment:
    """What a name means now. An absent image is not pulled: it would only be pushed back."""
    reference = reference.removeprefix("docker://")
    if not _NAME.fullmatch(re.sub(rf"@{_DIGEST}$", "", reference)):
        raise UsageError(
            f"{reference.rpartition('@')[2]!r} is not the name of an image. Only images can be pushed."
        )
    named = destination if destination is None else _tagged(destination.removeprefix("docker://"))
    record = engine.inspect("image", reference)
    if record is None:
        raise TargetError(
            f"{engine.name} has no image {reference}, so nothing was pushed. Build or load it first."
        )

    selected = select_platform(engine, record, platform)
    if selected is None:
        built = f"{reference} is built for {platform_of(record)}"
        raise TargetError(
            f"{built}, so nothing was pushed. Build it for {platform}, or leave --platform out."
        )

    image = Shipment(
        id=_id(record["Id"]),
        destination=named or _own_tag(reference, record.get("RepoTags") or []),
        platform=platform_of(selected),
    )
    return _with_manifests(engine, image, record)


def _with_manifests(engine: Engine, image: Shipment, record: Record) -> Shipment:
    """Find out whether the id stands for more than the platform that is judged."""
    manifests = list_manifests(engine, record)
    if manifests is None and "Descriptor" not in record and engine.has_containerd_store():
        manifests = read_saved_manifests(engine, image.id)
    if manifests is None:
        return image._replace(is_part_of_index=is_index(record))

    return image._replace(
        is_part_of_index=bool(other_platforms(manifests, image.platform)),
        manifests=tuple(
            each.digest for each in manifests if is_same_platform(each.platform, image.platform)
        ),
    )


def push(engine: Engine, image: Shipment, with_skopeo: bool = False) -> str:
    """Returns NAME@DIGEST."""
    if engine.name == "docker" and not with_skopeo:
        return _push_by_name(engine, image)

    # A whole image may be put there, and /tmp is often in memory.
    try:
        scratch = tempfile.mkdtemp(prefix="envcheck-", dir=os.environ.get("TMPDIR") or "/var/tmp")
    except OSError as error:
        raise TargetError(
            f"The image passed, and nothing was pushed: {error}\nSet TMPDIR."
        ) from None

    with swept(["rm", "-rf", "--", scratch]):
        digest_file = Path(scratch, "digest")
        if engine.name == "podman":
            _call(
                engine,
                "push",
                f"--digestfile={digest_file}",
                "--",
                image.id,
                f"docker://{image.destination}",
            )
        else:
            _copy_with_skopeo(engine, image, digest_file)
        return f"{image.repository}@{digest_file.read_text().strip()}"


def _copy_with_skopeo(engine: Engine, image: Shipment, digest_file: Path) -> None:
    """Docker's client saves the image, since skopeo knows nothing of Docker's contexts, TLS settings and ssh."""
    archive = digest_file.with_name("image.tar")
    _call(engine, "save", f"--output={archive}", *image.platform_options, "--", image.id)

    argv = ["skopeo", "copy", "--quiet", f"--digestfile={digest_file}"]
    if LOOPBACK.match(image.destination):  # as Docker has it
        argv.append("--dest-tls-verify=false")
    argv += ["--", f"docker-archive:{archive}", f"docker://{image.destination}"]

    done = subprocess.run(
        argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
    )
    if done.returncode:
        fix = "Check the registry's name, the login, and skopeo's registries.conf."
        raise TargetError(
            f"The image passed, and `skopeo copy` failed: {last_line(done.stderr)}\n{fix}"
        )


def _push_by_name(engine: Engine, image: Shipment) -> str:
    """Docker pushes names only. So the name is pointed at the id, and what went out is traced back to an id."""
    pushed = _push_retagged(engine, image)
    if pushed.reference and pushed.is_checked:
        return pushed.reference

    if pushed.reference:
        what_happened = f"{pushed.reference} went out unchecked"
        fix = "Delete the unchecked digest from the registry."
    else:
        what_happened = "the push was stopped"
        fix = "If the registry lists a new digest with no tag, it is unchecked: delete it."
    raise TargetError(
        f"Something moved {image.destination} as the push began, and {what_happened}. "
        f"The registry's tag {_set_right(engine, image)}.\n"
        f"{fix} Give each job on this engine a tag of its own, or add --skopeo."
    )


def _set_right(engine: Engine, image: Shipment) -> str:
    try:
        pushed = _push_retagged(engine, image)
    except TargetError as error:
        return f"may be the unchecked image, since the checked one could not be pushed over it ({error})"

    if pushed.is_checked:
        return f"has been set to the checked one, {pushed.reference}"
    if pushed.reference:
        return f"moved again, and is now {pushed.reference}, which is unchecked too"
    return "may be the unchecked image, since the name moved again"


def _push_retagged(engine: Engine, image: Shipment) -> _Pushed:
    """An image that had the name before gets it back."""
    holder = _resolve(engine, image.destination)
    if holder != image.id:
        _call(engine, "tag", "--", image.id, image.destination)

    try:
        output = _push_unless_moved(engine, image)
        if output is None:
            return _Pushed(reference=None, is_checked=False)

        digests = re.findall(rf"digest: ({_DIGEST})", output)
        if not digests:
            raise TargetError(
                f"`docker push` named no digest. Check what {image.destination} is in the registry."
            )
        return _Pushed(
            f"{image.repository}@{digests[-1]}", _is_checked_digest(engine, image, digests[-1])
        )
    finally:
        if holder not in (None, image.id) and _resolve(engine, image.destination) == image.id:
            engine.call("tag", "--", str(holder), image.destination)


def _push_unless_moved(engine: Engine, image: Shipment) -> str | None:
    """Return the output of `docker push`, or None if it was stopped because the name had moved.

    The daemon sends the manifest after the layers, and gives up on them once the client is gone. So a push that is
    stopped before then leaves nothing that can be pulled. A later one is left to finish, and to name its digest.
    """
    argv = [engine.program, "push", *image.platform_options, "--", image.destination]
    with tempfile.NamedTemporaryFile() as file, tempfile.TemporaryFile() as errors:
        output = Path(file.name)
        with subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=file, stderr=errors) as client:
            try:
                has_moved = _name_moves(engine, image, client, output)
                if (
                    has_moved
                    and client.poll() is None
                    and not _has_sent_layers(output.read_text(errors="replace"))
                ):
                    return None
                client.wait()
            finally:
                client.kill()

        if client.returncode:
            errors.seek(0)
            raise _failure(
                engine, "push", client.returncode, errors.read().decode(errors="replace")
            )
        return output.read_text(errors="replace")


def _has_sent_layers(output: str) -> bool:
    latest = dict(_LAYER_PROGRESS.findall(output))
    return bool(latest) and all(status.startswith(_LAYER_SENT) for status in latest.values())


def _name_moves(
    engine: Engine, image: Shipment, client: subprocess.Popen[bytes], output: Path
) -> bool:
    """Return whether the name is seen to leave the image before the daemon reports on its first layer."""
    while client.poll() is None:
        has_chosen = _LAYER_PROGRESS.search(output.read_text(errors="replace"))
        if _resolve(engine, image.destination) != image.id:
            return True
        if has_chosen:
            return False
        time.sleep(_PAUSE)
    return False


def _is_checked_digest(engine: Engine, image: Shipment, digest: str) -> bool:
    """In the containerd store, the id is itself a digest. The classic store notes the digest with the image."""
    if digest in (image.id, *image.manifests):
        return True
    if _resolve(engine, f"{image.repository}@{digest}") == image.id:
        return True

    platform_record = inspect_platform(engine, image.id, image.platform)
    return platform_record is not None and platform_record["Id"] == digest


def _call(engine: Engine, verb: str, *words: str) -> None:
    done = engine.call(verb, *words, timeout=None)
    if done.returncode:
        raise _failure(engine, verb, done.returncode, done.stderr)


def _failure(engine: Engine, verb: str, status: int, errors: str) -> TargetError:
    if "--platform" in errors:
        cause = "this Docker cannot send one platform alone, and the image has others, which were not judged"
        fix = "Use Docker 28 or later, or build the image for one platform."
    else:
        cause = last_line(errors) or f"status {status}"
        fix = {
            "push": f"Check the registry's name, and run `{engine.program} login`.",
            "tag": "Build it again.",
            "save": "Free some space, or set TMPDIR to a larger disk.",
        }[verb]
    return TargetError(f"The image passed, and `{engine.program} {verb}` failed: {cause}\n{fix}")


def _resolve(engine: Engine, name: str) -> str | None:
    record = engine.inspect("image", name)
    return _id(record["Id"]) if record else None


def _id(text: str) -> str:
    return "sha256:" + text.removeprefix("sha256:")


def _tagged(name: str) -> str:
    found = _NAME.fullmatch(name)
    if found is None or re.fullmatch(r"(sha256:)?[0-9a-f]{64}", name):
        raise UsageError(
            "--to takes NAME:TAG, with NAME in lower case and neither a login nor a digest."
        )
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
        raise UsageError(
            f"{reference} may mean {' or '.join(longer)}. Write the whole name, or add --to NAME:TAG."
        )
    raise UsageError(
        f"{reference} is an id or a digest, which says nothing of where it goes. Add --to NAME:TAG."
    )
