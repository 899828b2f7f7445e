"""Random layers merge as Docker merges them."""

import tarfile

from tests.support.archives import Link, in_docker, tar
from tests.support.images import run
from tests.support.layers import many, merged


def test_random_layers_agree_with_docker(tmp_path):
    """Its overlay drivers refuse a hard link into a lower layer."""
    layers, _ = many(range(100, 140), across=False)
    with in_docker(tmp_path, list(map(tar, layers))) as tag:
        container = run("docker", "create", tag, "none")
        try:
            run("docker", "export", "--output", tmp_path / "export.tar", container)
        finally:
            run("docker", "rm", container)
    with tarfile.open(tmp_path / "export.tar") as export:
        own = [member for member in export if member.name.startswith("case")]
        expected = {
            m.name: None
            if m.isdir()
            else Link(m.linkname)
            if m.issym()
            else export.extractfile(m).read().decode()
            for m in own
        }
    assert merged(tmp_path, layers) == expected
