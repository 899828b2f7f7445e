import pytest

from envcheck.cli.main import main
from tests.support import schedulers
from tests.support.roots import Root


@pytest.fixture(scope="package")
def roots(tmp_path_factory):
    """The saved facts of each, which spare the tests a collection."""
    made = {}
    for build in (schedulers.cuda_12, schedulers.cuda_13_with_compat, schedulers.rocm):
        root = Root(tmp_path_factory.mktemp(build.__name__))
        build(root)
        made[build] = root.folder.with_name("facts.json")
        assert main(["inspect", str(root.folder), "--tier=static", f"--json={made[build]}"]) == 0
    return made
