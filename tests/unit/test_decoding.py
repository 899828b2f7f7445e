"""Matrices and hostfiles mean the same in every encoding that editors save them in."""

import pytest

from envcheck.decoding import decode_text
from envcheck.targets.ssh.names import read_hostfile

UNICODE = [
    "utf-8",
    "utf-8-sig",
    "utf-16",
    "utf-16-le",
    "utf-16-be",
    "utf-32",
    "utf-32-le",
    "utf-32-be",
]
WESTERN = [
    "",
    "n1",
    "schema=1",
    "# é\nschema=1",
    'reason = "Müller: 5 € ± ½"\r\n',
    "# coding: cp1252\n# ß\n",
    "#!!!???—«»\n",
]
OTHER = ['reason = "🚀"', "# ═══════════\nschema = 1\n", "# 日本語のコメント\nn1\n", 'a="Ã© µs"']


@pytest.mark.parametrize("encoding", UNICODE)
def test_short_and_unusual_texts_come_back_whole(encoding):
    texts = WESTERN + OTHER
    assert [decode_text(text.encode(encoding)) for text in texts] == texts


def test_windows_1252_comes_back_whole():
    assert [decode_text(text.encode("cp1252")) for text in WESTERN] == WESTERN


@pytest.mark.parametrize("data", [bytes(64), b"\x7fELF\2\1\1\0\0\0\0\0", b"# \x81\x90\nn1\n"])
def test_bytes_that_are_no_text(data):
    assert decode_text(data) is None


@pytest.mark.parametrize("encoding", [*UNICODE, "cp1252"])
def test_a_hostfile_in_any_encoding(tmp_path, encoding):
    (tmp_path / "hosts").write_bytes("# nœuds\r\nn1 slots=8\r\nn2:8\r\n".encode(encoding))
    assert [login.host for login in read_hostfile(str(tmp_path / "hosts"))] == ["n1", "n2"]
