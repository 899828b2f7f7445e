"""An image in a registry, fetched by skopeo where there is no engine. skopeo finds the user's logins itself."""

from __future__ import annotations

import hashlib
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence

from envcheck.core.facts import Facts
from envcheck.core.plan import Plan
from envcheck.errors import TargetError
from envcheck.targets.archives import Archive
from envcheck.targets.base import Target
from envcheck.targets.containers import Image, architecture_of, repository
from envcheck.targets.engine import PATIENCE, Engine, NoEngine
from envcheck.targets.transport import Command, Progress, last_line, running, swept

_HOST = re.compile(r"(localhost|[^/]*[.:][^/]*)/")
LOOPBACK = re.compile(r"(localhost|127(\.\d{1,3}){3}|\[::1\])(:\d+)?/")


def open_image(
    name: str, reference: str, engine: str | None, platform: str | None, progress: Progress, options: Sequence[str]
) -> Target:
    """Through the engine, or else through skopeo."""
    try:
        return Image(name, reference, Engine(engine), platform, progress, options)
    except NoEngine as lack:
        # With a stopped engine, a short name most likely means a local build, and not Docker Hub's of that name.
        if engine or not shutil.which("skopeo") or (lack.installed and not _HOST.match(reference)):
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
        wanted, _, digest = self._reference.partition("@")
        digest = digest or _digest(self._skopeo("inspect", "--raw", f"docker://{wanted}"))
        source = f"docker://{repository(wanted)}@{digest}"
        identity = _digest(self._skopeo("inspect", "--raw", "--config", source))
        folder = tempfile.mkdtemp(prefix="envcheck-")
        with swept(["rm", "-rf", "--", folder]) as held:
            self._skopeo("copy", "--quiet", source, f"oci:{folder}:image", held=held)
            facts = self._read(folder, plan, progress)
        self.id, self.digest = identity, digest  # the layout's own differ, if skopeo had to convert the image
        return facts

    def _skopeo(self, verb: str, *words: str, held: int | None = None) -> bytes:
        # Docker too takes plain HTTP from this machine's own registries, and from no others.
        plain = ["--src-tls-verify=false" if verb == "copy" else "--tls-verify=false"]
        options = [*self._platform_options(), verb, *(plain if LOOPBACK.match(self._reference) else ())]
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

    def _platform_options(self) -> list[str]:
        options = ["--override-os=linux"]
        if self._platform:
            options.append(f"--override-arch={architecture_of(self._platform)}")
            options += [f"--override-variant={variant}" for variant in re.findall(r"/(v\w+)$", self._platform)]
        return options


def _digest(document: bytes) -> str:
    return f"sha256:{hashlib.sha256(document).hexdigest()}"


def _failure(said: str) -> str:
    cause = re.sub(r'^time="[^"]*" level=\w+ msg="|"$', "", last_line(said)).replace('\\"', '"')
    if "no space left" in said.lower():
        fix = "Free some space, or set TMPDIR to a larger disk."
    else:
        fix = "Check the name, tag and --platform, or run `skopeo login`."
    return f"no engine could be reached, and skopeo could not fetch it: {cause}\n{fix}"
