"""An image in a registry, fetched by skopeo where there is no engine. skopeo finds the user's logins itself."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import replace

from envcheck.core.facts.target import Facts
from envcheck.core.plan import Plan
from envcheck.errors import TargetError
from envcheck.model.progress import Progress
from envcheck.model.wording import listed
from envcheck.targets.archive.documents import Descriptor, Manifest, checked, parse, sha256_of
from envcheck.targets.archive.target import Archive
from envcheck.targets.base import Target
from envcheck.targets.container.engine import PATIENCE, Engine, NoEngine
from envcheck.targets.container.target import Image, repository
from envcheck.targets.platforms import distance, is_platform
from envcheck.targets.transport.collector import Command, last_line, running, swept

_HOST = re.compile(r"(localhost|[^/]*[.:][^/]*)/")
LOOPBACK = re.compile(r"(localhost|127(\.\d{1,3}){3}|\[::1\])(:\d+)?/")


def open_image(
    name: str,
    reference: str,
    engine: str | None,
    platform: str | None,
    progress: Progress,
    options: Sequence[str],
) -> Target:
    """Through the engine, or else through skopeo."""
    try:
        return Image(name, reference, Engine(engine), platform, progress, options)
    except NoEngine as lack:
        # With a stopped engine, a short name most likely means a local build, and not Docker Hub's of that name.
        if (
            engine
            or options
            or not shutil.which("skopeo")
            or (lack.installed and not _HOST.match(reference))
        ):
            raise
        return Fetched(name, reference, platform)


class Fetched(Archive):
    _limit = "no engine could be reached, so skopeo fetched the image and it was only read"

    def __init__(self, name: str, reference: str, platform: str | None) -> None:
        self.name = name
        self._reference, self._image, self._platform = reference, None, platform

    def _gather(self, plan: Plan, progress: Progress) -> Facts:
        progress(f"fetching {self._reference}")
        # The tag may move at any moment, so all else goes by the digest.
        tagged, _, digest = self._reference.partition("@")
        pinned = f"docker://{repository(tagged)}@"
        document = self._skopeo(
            "inspect", "--raw", pinned + digest if digest else f"docker://{tagged}"
        )
        digest = digest or sha256_of(document)

        source, platform = pinned + digest, self._platform
        other_platforms: set[str] = set()
        if images := _images_in_index(document):
            chosen = _choose(images, self._platform or f"linux/{os.uname().machine}")
            source = pinned + checked(chosen.digest)
            other_platforms = {str(image.platform) for image in images} - {str(chosen.platform)}
            platform = None  # the index has decided, and a configuration often lacks the variant

        identity = sha256_of(self._skopeo("inspect", "--raw", "--config", source))
        folder = tempfile.mkdtemp(prefix="envcheck-")
        with swept(["rm", "-rf", "--", folder]) as held:
            self._skopeo("copy", "--quiet", source, f"oci:{folder}:image", held=held)
            facts = self._read(folder, platform, plan, progress)

        self.id, self.digest = (
            identity,
            digest,
        )  # the layout's own differ, if skopeo had to convert the image
        return replace(facts, other_platforms=tuple(sorted(other_platforms)))

    def _skopeo(self, verb: str, *words: str, held: int | None = None) -> bytes:
        # Docker too takes plain HTTP from this machine's own registries, and from no others.
        plain = ["--src-tls-verify=false" if verb == "copy" else "--tls-verify=false"]
        options = [verb, *(plain if LOOPBACK.match(self._reference) else ())]
        command = Command(["skopeo", *options, *words], descriptors=() if held is None else (held,))
        with running(command) as process:
            try:
                answer, said = process.communicate(timeout=None if verb == "copy" else PATIENCE)
            except subprocess.TimeoutExpired:
                raise TargetError(f"`skopeo {verb}` did not answer within {PATIENCE:g} s") from None
            finally:
                process.kill()
        if process.returncode:
            raise TargetError(_failure(said.decode("utf-8", "replace")))
        return answer


def _images_in_index(document: bytes) -> list[Descriptor]:
    """Return the image for each platform, or nothing if the document is the manifest of one image."""
    descriptors = parse(Manifest, "its manifest", document).manifests or ()
    return [
        descriptor
        for descriptor in descriptors
        if descriptor.platform and not descriptor.is_attestation
    ]


def _choose(images: Sequence[Descriptor], wanted: str) -> Descriptor:
    fitting = [image for image in images if is_platform(str(image.platform), wanted)]
    if not fitting:
        platforms = listed(sorted({str(image.platform) for image in images}), 10)
        raise TargetError(
            f"it has no image for {wanted}, only for {platforms}. Choose one with --platform."
        )
    return min(fitting, key=lambda image: distance(str(image.platform), wanted))


def _failure(said: str) -> str:
    cause = re.sub(r'^time="[^"]*" level=\w+ msg="|"$', "", last_line(said)).replace('\\"', '"')
    if "no space left" in said.lower():
        fix = "Free some space, or set TMPDIR to a larger disk."
    else:
        fix = "Check the name, tag and --platform, or run `skopeo login`."
    return f"no engine could be reached, and skopeo could not fetch it: {cause}\n{fix}"
