"""A real registry on loopback: Debian's docker-registry."""

import base64
import contextlib
import json
import re
import subprocess
import time
from pathlib import Path

from tests.support.needs import need_tool

USER, PASSWORD = "tester", "open-sesame"
_BCRYPT = "$2b$04$envchecktestsaltsaltseSq.UCrXHPtmKs0O6QwAPBhZsbyuC.26"  # of PASSWORD


@contextlib.contextmanager
def registry(folder, login=False):
    """Yields "127.0.0.1:PORT".

    It speaks plain HTTP, and with `login` it wants USER and PASSWORD.
    """
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    settings = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(folder / "storage")}},
        "http": {"addr": "127.0.0.1:0"},
    }
    if login:
        (folder / "htpasswd").write_text(f"{USER}:{_BCRYPT}\n")
        settings["auth"] = {"htpasswd": {"realm": "lab", "path": str(folder / "htpasswd")}}
    (folder / "config.yml").write_text(json.dumps(settings))
    command = [need_tool("docker-registry"), "serve", folder / "config.yml"]
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, stdout=log, stderr=log) as server,
    ):
        try:
            yield _address(server, folder / "log")
        finally:
            server.kill()


def logged_in(folder, address):
    """A folder for DOCKER_CONFIG, as `docker login` leaves it.

    Docker, Podman and skopeo all read it.
    """
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    auth = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
    (folder / "config.json").write_text(json.dumps({"auths": {address: {"auth": auth}}}))
    return str(folder)


def _address(server, log):
    deadline = time.monotonic() + 60
    while server.poll() is None and time.monotonic() < deadline:
        if found := re.search(r"listening on (127\.0\.0\.1:\d+)\b.*\n", log.read_text()):
            return found[1]
        time.sleep(0.02)
    raise RuntimeError(f"the registry did not start:\n{log.read_text()}")
