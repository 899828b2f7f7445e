from types import SimpleNamespace

import pytest

from envcheck.cli.main import main
from envcheck.matrix import load
from envcheck.matrix.document import tomllib
from tests.support.schemas import MATRIX, errors


@pytest.fixture
def hosts(tmp_path, capfd):
    """Runs the command on a file. Whatever it prints must load, and suit the schema."""

    def hosts(content, *options):
        saved = tmp_path / "nodes"
        saved.write_bytes(content if isinstance(content, bytes) else content.encode())
        status = main(["hosts", str(saved), *options])
        out, err = capfd.readouterr()

        result = SimpleNamespace(status=status, out=out, err=err)
        if status == 0:
            (tmp_path / "fleet.toml").write_text(out, "utf-8")
            result.matrix = load(str(tmp_path / "fleet.toml"))
            result.kinds = [(host.model, host.driver) for host in result.matrix.hosts.values()]
            assert errors(MATRIX, tomllib.loads(out)) == []
        return result

    return hosts
