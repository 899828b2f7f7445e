"""`[files]` in a running container that has no Python, whose export leaves out its mounts."""

from types import SimpleNamespace

import pytest

from envcheck.core.facts.files import FileSearch
from envcheck.core.facts.target import Facts
from envcheck.core.plan import Plan
from envcheck.targets.container import running_container


@pytest.mark.parametrize(
    ("pattern", "is_unseen"),
    [
        ("/run/secrets/token", True),
        ("/*/secrets/*", True),
        ("/**/*.pem", True),
        ("/run/*.pid", False),
        ("/app/**/*.pem", False),
    ],
)
def test_a_file_that_may_be_in_a_mount_is_not_absent(monkeypatch, pattern, is_unseen):
    mounts = [{"Destination": "/run/secrets"}]
    record = {"Id": "1", "Path": "job", "Config": {}, "HostConfig": {}, "Mounts": mounts}
    exported = Facts(files={pattern: FileSearch()})
    monkeypatch.setattr(running_container, "_inspect_running_container", lambda *_: record)
    monkeypatch.setattr(
        running_container.EngineTarget, "_gather_without_agent", lambda *_: exported
    )
    container = running_container.Container("job", "job", SimpleNamespace(name="docker"))

    facts = container._gather_without_agent(None, Plan(), print)

    assert ("/run/secrets" in facts.files[pattern].unseen) == is_unseen
