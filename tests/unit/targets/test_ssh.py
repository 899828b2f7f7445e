"""The names and hostfiles that ssh:// takes."""

import pytest

from envcheck.errors import TargetError, UsageError
from envcheck.targets.schemes import open_target
from envcheck.targets.ssh.names import parse_login, read_hostfile


@pytest.mark.parametrize("text", ["n1", "me@n1.example:2222", "me@corp@n1", "[::1]:22", "10.0.0.1"])
def test_a_login_keeps_its_spelling(text):
    assert str(parse_login(text)) == text


@pytest.mark.parametrize(
    "text", ["", "-oProxyCommand=x", "-l@n1", "a b", "n1;id", "$(id)", "n1:0", "n1:99999", "n1\n"]
)
def test_what_is_no_host(text):
    with pytest.raises(UsageError, match="not the name of a host"):
        open_target(f"ssh://{text}")


def test_the_forms_of_a_hostfile(tmp_path):
    lines = [
        "# all",
        "a slots=4 max_slots = 8 # first",
        "",
        "b:4",
        "b:4",
        "c:2 user=me binding=rr",
        "you@d port=2222",
    ]
    (tmp_path / "hosts").write_text("\r\n".join([*lines, "e", "^e", "fd00::1 slots=2"]))
    assert list(map(str, read_hostfile(f"{tmp_path}/hosts"))) == [
        "a",
        "b",
        "me@c",
        "you@d:2222",
        "[fd00::1]",
    ]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (None, "cannot be read"),
        ("# none", "names no host"),
        ("a\n-oProxyCommand=x", "line 2"),
        ("a user=-x", "line 1"),
        ("a port=ssh", "line 1"),
        ("a b", "line 1"),
        ("\x7fELF\0", "not a text file"),
    ],
)
def test_what_is_no_hostfile(tmp_path, text, words):
    if text is not None:
        (tmp_path / "hosts").write_text(text)
    with pytest.raises(TargetError, match=words):
        open_target(f"ssh://{tmp_path}/hosts")
